from itertools import accumulate

import pytest

from drci_ros.pipeline.feed_watchdog import FeedWatchdog


@pytest.mark.parametrize(
    ("intervals", "expected_seconds"),
    [
        pytest.param([], 2, id="unknown_rate"),
        pytest.param([1 / 30] * 20, 0.22, id="fast"),
        pytest.param([0.5] * 3, 1.25, id="slow"),
        pytest.param([5] * 3, 2, id="slower_than_image_timeout"),
        pytest.param([0.01, 0.01, 0.3] * 4, 0.75, id="bursts"),
        pytest.param([1 / 30] * 20 + [10], 0.22, id="after_an_outage"),
    ],
)
def test_timeout_adapts_to_the_frame_rate(intervals, expected_seconds):
    watchdog = FeedWatchdog(max_timeout_seconds=2)
    for seconds in accumulate(intervals, initial=100):
        watchdog.add_frame(seconds)
    assert watchdog.compute_timeout() == pytest.approx(expected_seconds)
