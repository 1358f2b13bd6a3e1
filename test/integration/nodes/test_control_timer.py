"""ControlTimer on a real event loop with a simulated clock."""

import asyncio
from unittest.mock import patch

import pytest

from drci_ros.nodes.common import event_loop
from drci_ros.nodes.common.control_timer import ControlTimer


class SimulatedClockLoop(asyncio.SelectorEventLoop):
    now = 1000.003

    def time(self):
        return self.now

    def advance_to(self, time):
        """Runs one iteration of the loop at `time`."""
        self.now = time
        self.stop()
        self.run_forever()


@pytest.fixture
def loop():
    loop = SimulatedClockLoop()
    with patch.object(event_loop, "get_event_loop", lambda: loop):
        yield loop
    loop.close()


def test_timers_share_a_phase_after_a_stall_and_the_input_fires_first(loop):
    calls = []
    ControlTimer(0.02, lambda: calls.append("control"))
    loop.advance_to(1000.011)
    ControlTimer(0.02, lambda: calls.append("input"), is_input=True)
    for time, is_due in [(1000.019, 0), (1000.021, 1), (1005.01, 1), (1005.019, 0), (1005.021, 1)]:
        calls.clear()
        loop.advance_to(time)
        assert calls == ["input", "control"] * is_due, time


def test_new_period_applies_at_once(loop):
    call_times = []
    timer = ControlTimer(0.2, lambda: call_times.append(loop.now))
    timer.set_period(0.02)
    loop.advance_to(1000.021)
    timer.set_period(0.2)
    for time in (1000.041, 1000.199, 1000.201):
        loop.advance_to(time)
    assert call_times == [1000.021, 1000.201]
