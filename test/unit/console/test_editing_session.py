import random

import pytest
from support.builders.files import write_images
from support.builders.synthetic_clips import create_synthetic_clip
from support.builders.videos import encode_video
from support.harnesses.waiting import wait_until

from drci_ros import Tracker
from drci_ros.console.file.frame_cursor import FrameCursor
from drci_ros.console.file.outputs import OutputPaths, write_outputs
from drci_ros.console.file.selections import Marker, Selection, read_selections
from drci_ros.console.file.session import EditingSession
from drci_ros.console.file.thumbnails import SHOWN_COUNT, ThumbnailStore
from drci_ros.console.file.tracking_loop import track_frames
from drci_ros.core.boxes import Box
from drci_ros.core.errors import ImageError, OutputError
from drci_ros.images.frame import ensure_frame
from drci_ros.images.seekable_source import SeekableSource
from drci_ros.images.video import open_frame_source
from drci_ros.tracking.result import Result

IMAGES, BOXES = create_synthetic_clip(0, 40)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "flight.mp4"
    return SeekableSource(open_frame_source(encode_video(path, IMAGES, encoder_options={"g": "8"})))


def select_target(frame_index):
    return Selection(frame_index, Box(*BOXES[frame_index].tolist()))


def create_session(source, directory, frame_range=range(40)):
    return EditingSession(
        source,
        frame_range,
        [],
        Tracker(),
        selections_path=directory / "selections.yaml",
        output_paths=OutputPaths(directory / "page.csv"),
        requires_labels=False,
        check_labels_path=lambda _: None,
        report=print,
    )


def wait_for_activity(session, activity):
    wait_until(lambda: session.describe_state()["activity"] == activity)


@pytest.mark.parametrize("seed", range(6))
def test_edits_during_tracking_give_the_csv_of_their_selections(tmp_path, source, tracker, seed):
    generator, frame_range = random.Random(seed), range(seed % 2 * 9, 38)
    with create_session(source, tmp_path, frame_range) as session:
        for _ in range(12):
            index = generator.randrange(40)
            markers = [Selection(index, marker) for marker in Marker]
            session.set_selection(index, generator.choice([*[select_target(index)] * 4, *markers]))
            if generator.random() < 0.6:
                wait_until(
                    lambda: session.latest_frame or session.describe_state()["activity"] == "idle"
                )
            if generator.random() < 0.4:
                session.undo_edit()
            session.set_paused(generator.random() < 0.2 and not session.selections)
        session.request_save(include_labels=False)
        wait_until(lambda: session.saved_paths)
    selections = read_selections(tmp_path / "selections.yaml", source)
    frames = track_frames(source, frame_range, selections, tracker)
    write_outputs(frames, source.frame_source, OutputPaths(tmp_path / "batch.csv"), print)
    assert (tmp_path / "page.csv").read_text() == (tmp_path / "batch.csv").read_text()


def test_correction_keeps_earlier_results_and_later_segments(tmp_path, source):
    with create_session(source, tmp_path) as session:
        for index in (5, 30):
            session.set_selection(index, select_target(index))
        wait_for_activity(session, "idle")
        frames = list(map(session.describe_frame, range(40)))
    # The worker has stopped, so these states are those directly after the edit.
    session.set_selection(20, select_target(20))
    for index, frame in enumerate(frames):
        pending = {"frame_index": index, "state": "pending"}
        assert session.describe_frame(index) == (pending if 20 <= index < 30 else frame)
    state = session.describe_state()
    assert state["timeline"] == "0" * 5 + "3" * 15 + "1" * 10 + "3" * 10
    assert not any(20 <= index < 30 for index, _, _ in state["thumbnails"])


def test_paused_session_tracks_after_resume(tmp_path, source):
    session = create_session(source, tmp_path)
    session.set_selection(0, select_target(0))
    session.set_paused(True)
    with session:
        assert session.describe_state()["activity"] == "paused"
        session.set_paused(False)
        wait_for_activity(session, "idle")
        assert session.describe_state()["counts"]["pending"] == 0


def test_edit_that_cannot_be_saved_is_not_applied(tmp_path, source):
    (tmp_path / "selections.yaml").mkdir()
    session = create_session(source, tmp_path)
    with pytest.raises(OutputError):
        session.set_selection(0, select_target(0))
    assert (session.selections, session.describe_state()["undo_index"]) == ([], None)


def test_corrupt_image_pauses_tracking_and_is_named(tmp_path):
    directory = write_images(tmp_path / "in", IMAGES[:8])
    (directory / "5.png").write_text("corrupt")
    source = SeekableSource(open_frame_source(directory))
    with create_session(source, tmp_path, range(8)) as session:
        session.set_selection(0, select_target(0))
        wait_for_activity(session, "paused")
        assert "5.png" in session.describe_state()["problem"]
    cursor = FrameCursor(source)
    cursor.read_frame(4)
    with pytest.raises(ImageError, match=r"5\.png"):
        cursor.read_frame(5)
    assert cursor.read_frame(6).frame_index == 6


def test_cursor_returns_the_frames_of_a_sequential_read(source):
    checksums = [frame.compute_checksum() for frame in source.frame_source]
    cursor = FrameCursor(source)
    for index in [*range(39, 10, -1), *random.Random(0).choices(range(40), k=30), *range(40)]:
        assert cursor.read_frame(index).frame.compute_checksum() == checksums[index]


def test_thumbnails_stay_evenly_spaced_in_a_long_track():
    store, frame = ThumbnailStore(), ensure_frame(IMAGES[0])
    for index in range(7, 5000):
        store.add_frame(index, frame, Result(Box(9, 9, 20, 20), 1, True), is_first=index == 7)
    expected_indices = [7 + 4992 * position / (SHOWN_COUNT - 1) for position in range(SHOWN_COUNT)]
    assert list(store.select_evenly()) == pytest.approx(expected_indices, abs=50)
