import resource
import shutil
from contextlib import closing, contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rosbags.rosbag2 import Reader
from support.builders.bags import truncate_bag, write_split_bag
from support.builders.flights import (
    LATCHED_TOPICS,
    VIDEO_TOPIC,
    build_parameters_entry,
    build_records,
    build_state_entry,
    build_video_entry,
    build_video_records,
    count_messages_with_mcap,
    read_with_rosbags,
    write_flight,
)

from drci_ros.bags.reader import BagReader
from drci_ros.core.errors import BagError
from drci_ros.recording.repair import repair_flight
from drci_ros.recording.rolling_bag import RollingBag


def read_video_indices(directory):
    entries = read_with_rosbags(directory)
    return [message.header.stamp.nanosec for topic, _, message in entries if topic == VIDEO_TOPIC]


def get_directory_size(directory):
    return sum(path.stat().st_size for path in directory.iterdir())


def read_with_bag_reader(directory):
    """Returns every record, and the damage warnings."""
    with closing(BagReader([directory])) as bag:
        records = bag.read_records({topic.name for topic in bag.message_counts})
        return [record._replace(data=bytes(record.data)) for record in records], bag.damage_warnings


@contextmanager
def limit_file_size(max_bytes):
    original_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, original_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limits)


def test_bag_is_valid_after_every_write_and_unfinished_until_closed(tmp_path):
    bag = RollingBag(tmp_path, 2 * 10**6, 0, LATCHED_TOPICS)
    for frame_count in range(3, 22, 3):
        bag.write_records(build_video_records(range(frame_count - 3, frame_count)))
        assert read_video_indices(bag.directory) == list(range(frame_count))
        assert count_messages_with_mcap(bag.directory) == frame_count
    with Reader(bag.directory) as reader:
        assert (reader.message_count, reader.duration) == (21, 2 * 10**9 + 1)
    assert len(list(bag.directory.glob("*.mcap"))) > 2
    assert "was not closed" in read_with_bag_reader(bag.directory)[1][0]
    bag.close()
    assert read_with_bag_reader(bag.directory) == (build_video_records(range(21)), [])


def test_deletes_oldest_file_and_repeats_latched_topics_in_each_file(tmp_path):
    earlier_flight = write_flight(tmp_path, [build_video_entry(0)])
    earlier_contents = {path: path.read_bytes() for path in earlier_flight.iterdir()}
    bag = RollingBag(tmp_path, 10**6, 0, LATCHED_TOPICS)
    latched_entries = [
        build_parameters_entry(model={"model_sha256": "abc"}),
        build_state_entry(0, "follow", "ready"),
        build_state_entry(0.1, "follow", "following"),
    ]
    bag.write_records(build_records(latched_entries))
    for index in range(1, 41, 2):
        bag.write_records(build_video_records([index, index + 1], 50_000))
        assert get_directory_size(bag.directory) <= 10**6
    assert get_directory_size(bag.directory) > 0.8 * 10**6
    assert read_video_indices(bag.directory) == list(range(23, 41))
    for path in bag.directory.glob("*.mcap"):
        first_messages = {topic: message for topic, _, message in reversed(read_with_rosbags(path))}
        assert first_messages["/drone/drci_follow/state"].data == "following"
        assert first_messages["/drone/drci_recorder/parameters"].status[0].values[0].value == "abc"
    assert {path: path.read_bytes() for path in earlier_flight.iterdir()} == earlier_contents


def read_deletion_warning(path):
    with closing(BagReader([path])) as bag:
        return bag.deletion_warning


def test_deleted_files_are_reported_with_and_without_metadata(tmp_path):
    entries = [build_parameters_entry(), *(build_video_entry(index, 50_000) for index in range(30))]
    directory = write_flight(tmp_path, entries, 10**6, batch_size=1, close=False)
    assert read_video_indices(directory)[0] == 12
    expected = "the first 1.2 s of the flight are missing"
    assert read_deletion_warning(directory).startswith(expected)
    assert "record_megabytes (12 of 30 files" in read_deletion_warning(directory)
    assert read_deletion_warning(directory / "flight_20.mcap") is None
    repair_flight(directory)
    assert read_deletion_warning(directory).startswith(expected)
    # Like a flight from 0.4.0, whose metadata says nothing about deletions.
    (directory / "metadata.yaml").unlink()
    assert "start of the flight is missing: 12 of 30 files" in read_deletion_warning(directory)


@pytest.fixture(scope="module")
def unclosed_flight(tmp_path_factory):
    entries = [build_parameters_entry(), *(build_video_entry(index, 1500) for index in range(23))]
    parent_directory = tmp_path_factory.mktemp("flights")
    directory = write_flight(parent_directory, entries, 800_000, batch_size=3, close=False)
    filenames = sorted(path.name for path in directory.glob("*.mcap"))
    assert filenames == ["flight_0.mcap", "flight_1.mcap"]
    return directory


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.data(), st.sampled_from([0, 4096]), st.booleans())
def test_truncation_at_any_offset_loses_one_write_and_is_repairable(
    tmp_path_factory, unclosed_flight, data, padding_bytes, has_metadata
):
    directory = shutil.copytree(unclosed_flight, tmp_path_factory.mktemp("truncated") / "bag")
    all_records, _ = read_with_bag_reader(directory)
    contents = (directory / "flight_1.mcap").read_bytes()
    last_offset = len(contents) - 1
    offset = data.draw(st.integers(0, last_offset) | st.integers(last_offset - 59, last_offset))
    (directory / "flight_1.mcap").write_bytes(contents[:offset] + bytes(padding_bytes))
    if not has_metadata:
        (directory / "metadata.yaml").unlink()

    records, warnings = read_with_bag_reader(directory)
    assert warnings
    assert records == all_records[: len(records)]
    lost_images = [item for item in all_records[len(records) :] if item.topic.name == VIDEO_TOPIC]
    assert sum(record.data in contents[:offset] for record in lost_images) <= 3

    repair_flight(directory)
    assert [entry[:2] for entry in read_with_rosbags(directory)] == [
        (record.topic.name, record.log_time) for record in records
    ]
    assert read_with_bag_reader(directory)[0] == records


def test_repair_rejects_bag_from_another_recorder(tmp_path):
    directory = write_split_bag(tmp_path / "bag", [build_video_entry(0)], file_count=1)
    directory = truncate_bag(directory, 0.99)
    with pytest.raises(BagError, match="expected a directory written by drci_recorder"):
        repair_flight(directory)


def test_failed_write_loses_only_its_own_records(tmp_path):
    bag = RollingBag(tmp_path, 10**8, 0, LATCHED_TOPICS)
    bag.write_records(build_video_records([0, 1]))
    state_records = build_records([build_state_entry(1, "follow", "off")])
    with limit_file_size(30_000):
        for _ in range(2):
            with pytest.raises(OSError, match="too large"):
                bag.write_records([*build_video_records([2, 3, 4]), *state_records])
    assert read_video_indices(bag.directory) == [0, 1]
    bag.write_records(build_video_records([15]))
    assert read_video_indices(bag.directory) == [0, 1, 15]
    assert count_messages_with_mcap(bag.directory) == 4, "the latched state must be written again"


def test_recreates_deleted_directory(tmp_path):
    bag = RollingBag(tmp_path, 10**8, 0, LATCHED_TOPICS)
    bag.write_records(build_video_records([0]))
    shutil.rmtree(bag.directory)
    bag.write_records(build_video_records([1]))
    assert read_video_indices(bag.directory) == [1]


@pytest.mark.parametrize("reserved_bytes", [0, 10**8])
def test_stops_before_the_reserved_space_and_resumes_when_space_is_freed(
    tmp_path, monkeypatch, reserved_bytes
):
    bag = RollingBag(tmp_path, 10**9, reserved_bytes, LATCHED_TOPICS)
    disk_bytes, usage = reserved_bytes + 5 * 10**6, shutil.disk_usage(tmp_path)

    def get_disk_usage(_directory):
        used_bytes = sum(path.stat().st_size for path in tmp_path.glob("*/*"))
        return usage._replace(free=disk_bytes - used_bytes)

    monkeypatch.setattr(shutil, "disk_usage", get_disk_usage)
    for index in range(3):
        bag.write_records(build_video_records([index], 10**6))
    # The smaller record would fit, but must not start a fragment.
    for size_bytes in (10**6, 100):
        with pytest.raises(OSError, match=r"has only \d+ MB free.*record_free_megabytes"):
            bag.write_records(build_video_records([3], size_bytes))
    assert get_disk_usage(tmp_path).free > reserved_bytes
    bag.close()
    assert read_video_indices(bag.directory) == [0, 1, 2]
    assert read_with_bag_reader(bag.directory)[1], "replay must mark the flight as partial"

    disk_bytes += 10**8
    bag.write_records(build_video_records([4]))
    assert read_video_indices(bag.directory) == [0, 1, 2, 4]


def test_full_disk_leaves_no_empty_bag(tmp_path):
    bag = RollingBag(tmp_path, 10**9, 10**18, LATCHED_TOPICS)
    with pytest.raises(OSError, match="MB free"):
        bag.write_records(build_video_records([0]))
    assert not list(tmp_path.iterdir())
