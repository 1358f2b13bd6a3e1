import numpy as np
import pytest
from support.harnesses.mavlink import MavlinkHarness
from support.mocks.autopilot import (
    ATTITUDE,
    GIMBAL_ATTITUDE,
    HEARTBEAT,
    MANAGER_STATUS,
    SET_INTERVAL_COMMAND,
)


@pytest.mark.parametrize("firmware_name", ["px4", "ardupilot"])
def test_streams_are_requested_again_after_an_undetected_reboot(firmware_name):
    harness = MavlinkHarness(firmware_name).run_for(2.5)
    expected = {HEARTBEAT: 1.0, ATTITUDE: 0.02, MANAGER_STATUS: 0.1, GIMBAL_ATTITUDE: 0.02}
    assert harness.autopilot.intervals == expected
    harness.autopilot.reboot()
    assert harness.run_for(4).autopilot.intervals == expected


def test_streams_are_requested_at_once_after_a_reconnect_and_not_while_they_run():
    harness = MavlinkHarness("ardupilot").run_for(10)
    assert len(harness.autopilot.get_commands(SET_INTERVAL_COMMAND)) == 3
    harness.autopilot.is_transmit_disabled = True
    harness.run_for(3).autopilot.reboot()
    harness.autopilot.is_transmit_disabled = False
    assert harness.run_for(0.05).autopilot.intervals[GIMBAL_ATTITUDE] == 0.02


def test_requests_for_a_persistently_slow_stream_back_off_to_every_10_seconds():
    harness = MavlinkHarness("px4").run_for(43)
    request_times = [
        time
        for time, command in harness.autopilot.get_commands(SET_INTERVAL_COMMAND)
        if (command.target_component, command.param1) == (1, GIMBAL_ATTITUDE) and time > 1015
    ]
    assert np.diff(request_times) == pytest.approx([10, 10], abs=0.6)


@pytest.mark.parametrize(("baud_rate", "expected_rate"), [(57600, 22.7), (921600, 50)])
def test_attitude_rate_is_limited_by_serial_bandwidth(baud_rate, expected_rate):
    harness = MavlinkHarness(url=f"/dev/ttyMOCK,{baud_rate}").run_for(0.1)
    assert 1 / harness.autopilot.intervals[ATTITUDE] == pytest.approx(expected_rate, abs=0.1)


def test_follow_streams_are_requested_only_after_a_follow_node_appears():
    harness = MavlinkHarness("ardupilot", url="/dev/ttyMOCK,115200").run_for(3.3)
    assert set(harness.autopilot.intervals) == {
        HEARTBEAT,
        ATTITUDE,
        MANAGER_STATUS,
        GIMBAL_ATTITUDE,
    }
    requests = harness.autopilot.get_received("PARAM_REQUEST_READ")
    assert not [message for _, message in requests if "GUID" in str(message)]
    intervals = harness.attach_follow_node().run_for(0.15).autopilot.intervals
    rates = {message_id: round(1 / interval) for message_id, interval in intervals.items()}
    assert rates == {0: 5, 1: 5, 30: 23, 32: 20, 33: 5, 65: 10, 245: 5, 281: 10, 285: 23}
