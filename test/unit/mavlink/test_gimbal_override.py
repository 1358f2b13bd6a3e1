"""The operator's sticks and mount modes have priority over tracking."""

import math

import pytest
from support.harnesses.mavlink import MavlinkHarness, create_mount_harness
from support.mocks.gimbal import GPS_POINT, MAVLINK_TARGETING, NEUTRAL, RETRACT

from drci_ros.core.boxes import Box

RATES = (0.1, 0.05)
TARGET_BOX = Box(10, 10, 20, 20)
PITCH_CHANNEL_INDEX = 5
RETRACT_CHANNEL_INDEX = 7


@pytest.fixture
def harness():
    """Channel 6 tilts this gimbal, channel 7 tilts a second one, and channel 8 retracts."""
    harness = MavlinkHarness("ardupilot")
    harness.aircraft.parameters |= {
        "RC6_OPTION": 213,
        "RC7_OPTION": 216,
        "RC8_OPTION": 27,
        "MNT1_RC_RATE": 20,
    }
    harness.aircraft.pwm_microseconds[PITCH_CHANNEL_INDEX] = 1500
    harness.autopilot.parameter_replies_to_drop = 10
    harness.companion.tracker_snapshot.clear_target()
    return harness.run_for(2)


def measure_tilt_rate(harness):
    """Returns deg/s over 1 s, while tracking rates continue to arrive."""
    initial_pitch = harness.gimbal.pitch
    return math.degrees(harness.run_for(1, RATES).gimbal.pitch - initial_pitch)


@pytest.mark.parametrize("phase_seconds", [0, 0.02, 0.05, 0.09])
def test_held_stick_tilts_at_its_normal_rate_on_ardupilot(harness, phase_seconds):
    harness.add_result(TARGET_BOX).run_for(0.5 + phase_seconds, RATES)
    harness.aircraft.pwm_microseconds[PITCH_CHANNEL_INDEX] = 1000
    assert measure_tilt_rate(harness.run_for(0.16, RATES)) == pytest.approx(-20, abs=0.5)
    assert harness.autopilot.texts[0].startswith("Gimbal: the pilot's sticks moved the gimbal")
    harness.autopilot.assert_only_allowed_messages()


@pytest.mark.parametrize("mount", ["px4-pwm", "px4-servo", "px4-mavlink"])
def test_held_stick_tilts_at_its_normal_rate_on_px4(mount):
    harness = create_mount_harness(mount, {"MNT_MODE_IN": 0}, mavros=True)
    harness.autopilot.attitude = (0.05, 0.05, 0)
    harness.add_result(TARGET_BOX).run_for(0.5, RATES)
    harness.gimbal.tilt_stick = -0.5
    assert measure_tilt_rate(harness.run_for(0.3, RATES)) == pytest.approx(-15, abs=0.5)
    assert "sticks moved the gimbal" in harness.autopilot.texts[0]


def test_jitter_and_other_channels_are_ignored(harness):
    harness.add_result(TARGET_BOX).run_for(0.5, RATES)
    harness.aircraft.pwm_microseconds[:7] = [2000] * 5 + [1530, 2000]
    assert harness.run_for(1, RATES).companion.gimbal.state == "steering"


def test_selection_resumes_from_where_the_pilot_left_the_gimbal(harness):
    harness.add_result(TARGET_BOX).run_for(0.5, RATES)
    harness.aircraft.pwm_microseconds[PITCH_CHANNEL_INDEX] = 1000
    harness.run_for(1, RATES).aircraft.pwm_microseconds[PITCH_CHANNEL_INDEX] = 1500
    harness.run_for(0.3, RATES).add_result(TARGET_BOX, "2")
    assert measure_tilt_rate(harness) == pytest.approx(-math.degrees(RATES[1]), abs=0.1)


def test_stick_input_yields_control_while_the_target_is_lost_but_not_while_idle(harness):
    harness.aircraft.pwm_microseconds[PITCH_CHANNEL_INDEX] = 1400
    assert harness.run_for(0.5).companion.gimbal.state == "idle"
    harness.add_result(TARGET_BOX).run_for(0.5, RATES).add_result(None).run_for(1)
    harness.aircraft.pwm_microseconds[PITCH_CHANNEL_INDEX] = 1800
    harness.run_for(0.5).add_result(TARGET_BOX).run_for(0.5, RATES)
    assert not harness.gimbal.is_commanded


@pytest.mark.parametrize("mode", [RETRACT, NEUTRAL, GPS_POINT])
def test_reported_mount_mode_yields_control(harness, mode):
    harness.add_result(TARGET_BOX).run_for(0.5, RATES).gimbal.set_mode(mode)
    assert harness.run_for(0.03).run_for(1, RATES).gimbal.mode == mode
    assert harness.companion.gimbal.state == "yielded"
    expected_mode = RETRACT if mode == RETRACT else MAVLINK_TARGETING
    assert harness.add_result(TARGET_BOX, "2").run_for(0.5, RATES).gimbal.mode == expected_mode


def test_retract_switch_is_restored_after_a_setpoint_undid_it(harness):
    harness.add_result(TARGET_BOX).run_for(0.5, RATES).gimbal.set_mode(RETRACT)
    harness.aircraft.pwm_microseconds[RETRACT_CHANNEL_INDEX] = 2000
    assert harness.run_for(0.02, RATES).run_for(0.5, RATES).gimbal.mode == RETRACT
