import pytest

from drci_ros.streams.late_frames import LateFrameFilter

FRAME_PERIOD_SECONDS = 1 / 30


def compute_accepted_lags(frames):
    """Takes each frame's true capture time, arrival time and stream time."""
    late_frame_filter = LateFrameFilter(0.1)
    return [
        arrival_time - capture_time
        for capture_time, arrival_time, stream_time in frames
        if late_frame_filter.accept_frame(1000 + arrival_time, stream_time)
    ]


def simulate_stall(start, end, frame_count=150):
    """Yields capture and arrival times. Frames queue in [start, end], then drain at 500 Hz."""
    arrival_time = -1.0
    for index in range(frame_count):
        capture_time = index * FRAME_PERIOD_SECONDS
        arrival_time = max(capture_time, arrival_time + 0.002, end if capture_time >= start else 0)
        yield capture_time, arrival_time


@pytest.mark.parametrize(("start", "end"), [(0, 2), (0.1, 2), (1, 1.25), (1, 3)])
def test_buffered_frames_are_dropped_and_later_frames_accepted(start, end):
    lags = compute_accepted_lags(
        (capture_time, arrival_time, capture_time)
        for capture_time, arrival_time in simulate_stall(start, end)
    )
    assert len(lags) > 60
    assert max(lags) <= 0.11


def test_buffered_frames_with_new_timestamps_are_dropped():
    lags = compute_accepted_lags(
        (capture_time, arrival_time, arrival_time)
        for capture_time, arrival_time in simulate_stall(1, 2)
    )
    assert len(lags) > 60
    assert max(lags) <= 0.1


def test_gradually_increasing_lag_is_rejected():
    lags = compute_accepted_lags(
        (
            index * FRAME_PERIOD_SECONDS,
            index * FRAME_PERIOD_SECONDS * 1.1,
            index * FRAME_PERIOD_SECONDS,
        )
        for index in range(300)
    )
    assert 0.05 < max(lags) <= 0.11


@pytest.mark.parametrize(
    ("period", "clock_rate"), [(1, 1), (FRAME_PERIOD_SECONDS, 0.999), (FRAME_PERIOD_SECONDS, 1.001)]
)
def test_low_frame_rate_and_clock_drift_drop_only_initial_frames(period, clock_rate):
    frames = [
        (index * period, index * period, index * period * clock_rate) for index in range(20000)
    ]
    assert len(compute_accepted_lags(frames)) >= len(frames) - 10


def test_frames_are_accepted_after_timestamp_reset():
    frames = [
        (
            index * FRAME_PERIOD_SECONDS,
            index * FRAME_PERIOD_SECONDS,
            index % 100 * FRAME_PERIOD_SECONDS,
        )
        for index in range(200)
    ]
    assert len(compute_accepted_lags(frames)) >= 180
