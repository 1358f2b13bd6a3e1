import av
import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.images.compressed import CompressedFrame
from drci_ros.images.decoded import wrap_video_frame
from drci_ros.images.frame import ensure_frame
from drci_ros.pipeline.frame_history import MAX_FRAME_COUNT, FrameHistory, StampedFrame
from drci_ros.pipeline.settings import HistorySettings

PERIOD_NANOSECONDS = 10**9 // 30


def build_stamped_frame(stamp, width=64, height=48):
    frame = ensure_frame(np.zeros((height, width, 3), np.uint8))
    return StampedFrame(frame, stamp, None, frame.size)


def add_and_enforce_limits(history, newest):
    history.add_frame(newest)
    history.enforce_limits()


@pytest.mark.parametrize("size", [(640, 480), (1920, 1080), (2560, 1440)])
def test_two_seconds_of_frames_fit_in_the_memory_limit(size):
    history = FrameHistory(HistorySettings())
    stamps = [PERIOD_NANOSECONDS * index for index in range(1, 100)]
    for stamp in stamps:
        add_and_enforce_limits(history, build_stamped_frame(stamp, *size))
        assert history.nbytes <= 48e6
    assert [entry.stamp for entry in history.frames[-61:]] == stamps[-61:]
    assert not history.frames[-1].is_downscaled


@pytest.mark.parametrize(
    ("size", "downscaled_size"),
    [((1280, 720), (640, 360)), ((1920, 1080), (480, 270)), ((3840, 2160), (480, 270))],
)
def test_every_decoded_frame_is_kept_within_the_memory_limit(size, downscaled_size):
    history = FrameHistory(HistorySettings())
    frame = wrap_video_frame(av.VideoFrame(*size, "yuv420p"))
    for index in range(1, 100):
        add_and_enforce_limits(history, StampedFrame(frame, PERIOD_NANOSECONDS * index, None, size))
        assert history.nbytes <= 48e6
    assert len(history.frames) == 76
    assert history.frames[0].frame.size == downscaled_size
    assert not history.frames[-1].is_downscaled


@pytest.mark.parametrize(("size", "expected_count"), [((1920, 1080), 4), ((640, 480), 76)])
def test_only_large_frames_are_downscaled_before_the_memory_limit(size, expected_count):
    history = FrameHistory(HistorySettings())
    frame = wrap_video_frame(av.VideoFrame(*size, "yuv420p"))
    full_resolution_counts = []
    for index in range(1, 100):
        add_and_enforce_limits(history, StampedFrame(frame, PERIOD_NANOSECONDS * index, None, size))
        full_resolution_counts.append(sum(not entry.is_downscaled for entry in history.frames))
    assert max(full_resolution_counts) == expected_count


def test_low_memory_limit_drops_frames_evenly():
    history = FrameHistory(HistorySettings(history_megabytes=8))
    for index in range(1, 200):
        add_and_enforce_limits(history, build_stamped_frame(PERIOD_NANOSECONDS * index, 640, 480))
    stamps = [entry.stamp for entry in history.frames]
    assert stamps[-1] - stamps[0] > 2e9
    assert np.diff(stamps).max() < 0.3e9


def test_compressed_frames_are_stored_as_their_bytes(scene_images):
    history = FrameHistory(HistorySettings())
    data = cv2.imencode(".jpg", scene_images[0])[1].tobytes()
    for index in range(1, 71):
        add_and_enforce_limits(
            history,
            StampedFrame(CompressedFrame(data), PERIOD_NANOSECONDS * index, None, (640, 480)),
        )
    assert history.nbytes == 70 * len(data)


def test_frame_count_is_limited_when_stamps_are_dense():
    history = FrameHistory(HistorySettings())
    for stamp in range(1, 2 * MAX_FRAME_COUNT):
        add_and_enforce_limits(history, build_stamped_frame(stamp))
    assert len(history.frames) == MAX_FRAME_COUNT


@given(
    st.lists(st.tuples(st.integers(0, 100), st.sampled_from([(8, 6), (640, 480), (1280, 720)]))),
    st.integers(0, 6),
)
def test_history_stays_ordered_and_bounded_for_any_stream(stream, megabytes):
    history = FrameHistory(HistorySettings(history_megabytes=megabytes))
    for frame_index, size in stream:
        add_and_enforce_limits(
            history, newest := build_stamped_frame(frame_index * PERIOD_NANOSECONDS, *size)
        )
        stamps = [entry.stamp for entry in history.frames]
        assert stamps == sorted(set(stamps))
        assert stamps[-1] - stamps[0] <= history.max_age_nanoseconds
        assert history.frames[-1] is newest
        assert history.nbytes == sum(entry.frame.nbytes for entry in history.frames)
        assert history.nbytes <= max(megabytes * 1e6, newest.frame.nbytes)
