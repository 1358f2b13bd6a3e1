import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders.bags import (
    BAG_WRITERS,
    RECEIVE_DELAY_NANOSECONDS,
    build_box_entry,
    build_clip_entries,
    build_image_entry,
    get_frame_stamp,
    truncate_bag,
    write_ros1_bag,
    write_ros2_bag,
    write_split_bag,
)

from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.playback import create_playback_events
from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import InitSettings, PlaybackRange
from drci_ros.bags.tracker_inputs import InitEvent
from drci_ros.core.errors import BagError, DrciError

IMAGE_COUNT = 48
# Noise is incompressible, so every format needs several chunks.
IMAGES = np.random.default_rng(0).integers(0, 256, (IMAGE_COUNT, 150, 200, 3), np.uint8)
BOX = (20, 30, 40, 50)
ENTRIES = build_clip_entries(IMAGES, BOX)


def read_frame_indices(*paths, **range_options):
    """Checks the pixels of every image, and returns their indices and the damage warnings."""
    with closing(BagReader(paths)) as bag:
        indices = []
        for image in RecordedCamera(bag, PlaybackRange(**range_options)):
            indices.append(round((image.stamp - get_frame_stamp(0)) * 30 / 10**9))
            np.testing.assert_array_equal(image.decode_frame().to_bgr(), IMAGES[indices[-1]])
        return indices, bag.damage_warnings


@pytest.mark.parametrize(
    "write_bag", [*BAG_WRITERS.values(), write_split_bag], ids=[*BAG_WRITERS, "split"]
)
def test_reads_images_and_init_box_from_every_format(tmp_path, write_bag):
    path = write_bag(tmp_path / "bag", ENTRIES)
    assert read_frame_indices(path) == (list(range(IMAGE_COUNT)), [])
    with closing(BagReader([path])) as bag:
        camera = RecordedCamera(bag, PlaybackRange())
        assert (camera.image_count, camera.frame_rate) == (IMAGE_COUNT, pytest.approx(30))
        first_event = next(create_playback_events(camera, InitSettings()).events)
        # The builder gives each ROS 1 hypothesis the numeric class 3.
        label = "3" if path.suffix == ".bag" else ""
        assert first_event == InitEvent(get_frame_stamp(0), get_frame_stamp(0), BOX, label)
        indices = {get_frame_stamp(index) + RECEIVE_DELAY_NANOSECONDS: index for index in (40, 3)}
        frames = dict(camera.read_frames_at(indices))
        assert frames.keys() == {3, 40}
        np.testing.assert_array_equal(frames[40].to_bgr(), IMAGES[40])


@pytest.mark.parametrize(
    ("bag_format", "padding_bytes"),
    [*((name, 0) for name in BAG_WRITERS), ("mcap, lz4 chunks", 5000), ("ros1, lz4", 5000)],
)
def test_truncated_bag_yields_readable_prefix_and_warning(tmp_path, bag_format, padding_bytes):
    path = truncate_bag(BAG_WRITERS[bag_format](tmp_path / "bag", ENTRIES), 0.7, padding_bytes)
    indices, (warning,) = read_frame_indices(path)
    assert 23 <= len(indices) <= 34
    assert indices == list(range(len(indices)))
    assert "cut #1? bag" in warning
    assert "cut short" in warning


def test_bag_without_metadata_is_fully_read_with_warning(tmp_path):
    path = truncate_bag(write_ros2_bag(tmp_path / "bag", ENTRIES), 1)
    indices, (warning,) = read_frame_indices(path)
    assert len(indices) == IMAGE_COUNT
    assert "no readable metadata.yaml" in warning


def test_reads_messages_from_sqlite_write_ahead_log(tmp_path):
    (path,) = write_ros2_bag(tmp_path / "bag", ENTRIES[:5], "SQLITE3").glob("*.db3")
    (complete_path,) = write_ros2_bag(tmp_path / "complete", ENTRIES, "SQLITE3").glob("*.db3")
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA wal_autocheckpoint = 0")
        database.execute("ATTACH ? AS complete", [str(complete_path)])
        database.execute("INSERT INTO messages SELECT * FROM complete.messages WHERE id > 5")
        database.commit()
        snapshot = shutil.copytree(path.parent, tmp_path / "after the power loss")
    assert len(read_frame_indices(snapshot)[0]) == IMAGE_COUNT


def test_reading_continues_after_missing_or_corrupt_file(tmp_path):
    directory = write_split_bag(tmp_path / "bag", ENTRIES)
    (directory / "flight_3.mcap").unlink()
    (directory / "flight_5.mcap").write_bytes(b"")
    indices, warnings = read_frame_indices(directory)
    assert set(range(IMAGE_COUNT)) - set(indices) == {*range(12, 16), *range(20, 24)}
    assert "flight_3.mcap is missing" in warnings[0]
    assert "flight_5.mcap is cut short" in warnings[1]


def test_ros1_files_are_read_in_numeric_order(tmp_path):
    paths = [write_ros1_bag(tmp_path / f"a_{index}", [ENTRIES[index]]) for index in (10, 9, 11)]
    shutil.copy(paths[0], tmp_path / "a_10.orig.bag")
    active_path = paths.pop().rename(tmp_path / "a_11.bag.active")
    assert read_frame_indices(*paths, active_path) == ([8, 9, 10], [])
    assert read_frame_indices(tmp_path) == ([8, 9, 10], [])


@pytest.mark.parametrize("bag_format", ["mcap", "sqlite", "ros1"])
def test_images_are_sorted_by_log_time_regardless_of_write_order(tmp_path, bag_format):
    path = BAG_WRITERS[bag_format](tmp_path / "bag", ENTRIES[:0:-1])
    assert read_frame_indices(path)[0] == list(range(IMAGE_COUNT))


@pytest.fixture(scope="module")
def small_storage_files(tmp_path_factory):
    directory, entries = (
        tmp_path_factory.mktemp("bags"),
        build_clip_entries(IMAGES[:6, :8, :8], BOX),
    )
    paths = [
        write_bag(directory / str(index), entries)
        for index, write_bag in enumerate(BAG_WRITERS.values())
    ]
    return [next(path.glob(f"{path.name}.*")) if path.is_dir() else path for path in paths]


@settings(max_examples=150)
@given(st.data())
def test_any_corruption_yields_events_or_drci_error(tmp_path_factory, small_storage_files, data):
    source_path = data.draw(st.sampled_from(small_storage_files))
    contents = bytearray(source_path.read_bytes())
    offset = data.draw(st.integers(0, len(contents) - 1))
    replacement = data.draw(st.binary(max_size=4))
    contents[offset : offset + data.draw(st.sampled_from([4, 10**6]))] = replacement
    path = tmp_path_factory.mktemp("corrupted") / source_path.name
    path.write_bytes(contents)
    try:
        with closing(BagReader([path])) as bag:
            camera = RecordedCamera(bag, PlaybackRange())
            events = list(create_playback_events(camera, InitSettings()).events)
    except DrciError as error:
        events = [str(error)]
    assert events


def test_error_names_ros1_definition_with_missing_field(tmp_path):
    path = write_ros1_bag(tmp_path / "bag", ENTRIES[:2])
    path.write_bytes(path.read_bytes().replace(b"] results", b"] rezults"))
    with (
        closing(BagReader([path])) as bag,
        pytest.raises(BagError, match="Detection2D lacks a field"),
    ):
        create_playback_events(RecordedCamera(bag, PlaybackRange()), InitSettings())


def test_playback_range_is_relative_to_first_image(tmp_path):
    path = write_ros2_bag(tmp_path / "bag", ENTRIES)
    assert read_frame_indices(path, start=0.5, end=1.0)[0] == list(range(15, 30))
    with pytest.raises(BagError, match=r"nearest is at 1\.567 s"):
        read_frame_indices(path, start=9.0)


@pytest.mark.parametrize(
    ("topics", "requested_topic", "expected_topic_or_error"),
    [
        (["/a", "/a/compressed", "/drci_tracker/debug_image"], "", "/a"),
        (["/a/compressed"], "", "/a/compressed"),
        (["/a/compressed", "/b"], "a", "/a/compressed"),
        (["/a", "/a/compressed"], "/a/compressed", "/a/compressed"),
        (["/a", "/b"], "", r"several cameras.*\n  /a .*Image, 1 messages.*\n  /b "),
        (["/a"], "/b", r"no image or video on /b.*\n  /a "),
        ([], "", r"no camera.*\n  /drone/drci_tracker/init_box"),
    ],
)
def test_selects_image_topic_or_lists_available_topics(
    tmp_path, topics, requested_topic, expected_topic_or_error
):
    image_entries = [
        build_image_entry(
            IMAGES[0], 0, "png" if "/compressed" in name else None, name.removesuffix("/compressed")
        )
        for name in topics
    ]
    path = write_ros2_bag(tmp_path / "bag", [build_box_entry(BOX, 0), *image_entries])
    playback_range = PlaybackRange(requested_topic)
    with closing(BagReader([path])) as bag:
        if expected_topic_or_error.startswith("/"):
            assert RecordedCamera(bag, playback_range).topic == expected_topic_or_error
        else:
            with pytest.raises(BagError, match=expected_topic_or_error):
                RecordedCamera(bag, playback_range)


@pytest.mark.parametrize(
    ("filename", "expected_error"),
    [("a.mp4", "is not a bag"), ("a.bag", "not a ROS 1 bag"), ("a.db3", "no readable message")],
)
def test_rejects_file_that_is_not_a_bag(tmp_path, filename, expected_error):
    (tmp_path / filename).write_text("arbitrary text data")
    with pytest.raises(BagError, match=expected_error):
        BagReader([tmp_path / filename])
