"""The reason that is given when PX4 throttles its streams, or this process is starved."""

import math

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import AUTOPILOT, MavlinkHarness

from drci_ros.core.faults import FaultCode

SERIAL_URL, UDP_URL = "/dev/ttyMOCK,115200", "udpout:127.0.0.1:14550"


def run_throttled(url, max_bytes_per_second):
    harness = MavlinkHarness("px4", url=url).attach_follow_node()
    harness.autopilot.start_onboard_streams(max_bytes_per_second)
    harness.aircraft.take_off()
    return harness.run_for(9)


def count_rate_announcements(harness):
    return sum(text.startswith("Follow blocked: position at") for text in harness.autopilot.texts)


def test_following_fits_115200_baud_because_unused_streams_are_disabled():
    harness = run_throttled(SERIAL_URL, 115200 / 20)
    harness.positions.clear()
    assert harness.run_for(1).states[-1].find_fault() is None
    assert len(harness.positions) == pytest.approx(20, abs=1)


def test_unused_streams_are_also_disabled_without_a_follow_node():
    harness = MavlinkHarness("px4", url=SERIAL_URL)
    harness.autopilot.start_onboard_streams(115200 / 20)
    assert mav.MAVLINK_MSG_ID_LOCAL_POSITION_NED not in harness.run_for(5).autopilot.intervals
    assert harness.attach_follow_node().run_for(2).positions


def test_streams_of_a_shared_link_stay_enabled():
    assert mav.MAVLINK_MSG_ID_HIGHRES_IMU in run_throttled(UDP_URL, 50000).autopilot.intervals


@pytest.mark.parametrize(
    ("url", "max_bytes_per_second", "required_value"),
    [(SERIAL_URL, 1200, 0), (UDP_URL, 3000, 20000)],
)
def test_rate_limit_is_refused_by_name_until_it_is_raised(
    url, max_bytes_per_second, required_value
):
    harness = run_throttled(url, max_bytes_per_second)
    assert f"MAV_n_RATE to {required_value}" in harness.states[-1].find_fault().detail
    harness.autopilot.max_bytes_per_second = math.inf
    assert harness.run_for(2).states[-1].find_fault() is None


def test_rate_limit_is_announced_once_per_occurrence_without_an_enable_request():
    harness = run_throttled(UDP_URL, 1200).run_for(20)
    assert count_rate_announcements(harness) == 1
    assert "MAV_n_RATE to 20000" in " ".join(harness.autopilot.texts)
    for harness.autopilot.max_bytes_per_second in (math.inf, 3000):
        harness.run_for(10)
    assert count_rate_announcements(harness) == 2


def test_low_rate_before_the_rate_request_is_not_announced():
    harness = MavlinkHarness("px4", url=UDP_URL)
    harness.autopilot.start_onboard_streams(3000)
    harness.run_for(10).attach_follow_node().run_for(1)
    harness.autopilot.max_bytes_per_second = math.inf
    assert count_rate_announcements(harness.run_for(5)) == 0


def test_brief_outage_is_not_slow_telemetry():
    harness = MavlinkHarness("ardupilot").enter_velocity_mode()
    harness.states.clear()
    for harness.autopilot.is_transmit_disabled in (True, False):
        harness.run_for(1)
    assert not any(state.find_fault() for state in harness.states)


@pytest.mark.parametrize("firmware_name", ["px4", "ardupilot"])
@pytest.mark.parametrize("is_heartbeat_fresh", [False, True])
def test_starved_process_reports_the_overload(firmware_name, is_heartbeat_fresh):
    harness = MavlinkHarness(firmware_name).enter_velocity_mode().run_for(1, velocity=(1, 0, 0, 0))
    harness.states.clear()
    heartbeat = harness.aircraft.build_heartbeat()
    for _ in range(20):
        harness.now += 0.3
        harness.deliver_message(heartbeat, AUTOPILOT, queue_delay=0.3)
        if is_heartbeat_fresh:
            harness.deliver_message(heartbeat, AUTOPILOT)
    faults = [state.find_fault() for state in harness.states]
    assert {fault.code for fault in faults if fault} == {FaultCode.PROCESS_OVERLOADED}
    assert len(faults) >= 4, "the state must not time out in the follow node"
    assert not any(harness.aircraft.commanded_velocity)
    assert harness.run_for(3).states[-1].find_fault() is None
    assert not [text for text in harness.autopilot.texts[1:] if "check" in text.lower()]
