"""The flight sticks and the enable switch, with jitter and with a receiver's failsafe values."""

import random

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.harnesses.mavlink import MavlinkHarness

from drci_ros.control.follow_state_machine import RcSwitch
from drci_ros.core.time import ClockReading

FORWARD = (1, 0, 0, 0)
SWITCH_INDEX = 7
FIRMWARE_NAMES = ["px4", "ardupilot"]


@pytest.fixture(params=FIRMWARE_NAMES)
def harness(request):
    """Roll is on channel 5 with an offset trim, and the throttle rests low."""
    harness = MavlinkHarness(request.param)
    roll_parameter = {"px4": "RC_MAP_ROLL", "ardupilot": "RCMAP_ROLL"}[request.param]
    harness.aircraft.parameters |= {roll_parameter: 5, "RC5_TRIM": 1680.0}
    harness.aircraft.pwm_microseconds[:5] = [1000, 1500, 1200, 1500, 1680]
    return harness.enter_velocity_mode().run_for(1, velocity=FORWARD)


def is_moving(harness):
    return any(harness.aircraft.commanded_velocity)


@pytest.mark.parametrize(
    ("index", "name"), [(4, "roll"), (1, "pitch"), (2, "throttle"), (3, "yaw")]
)
def test_deflected_stick_stops_the_aircraft_until_the_sender_pauses(harness, index, name):
    harness.aircraft.pwm_microseconds[index] += 200
    assert not is_moving(harness.run_for(1, velocity=FORWARD))
    assert harness.autopilot.texts[-1] == f"Follow stopped: {name} stick moved"
    harness.aircraft.pwm_microseconds[index] -= 200
    assert not is_moving(harness.run_for(0.6, velocity=FORWARD))
    assert harness.run_for(2.5, velocity=(0, 0, 0, 0)).states[-1].inhibit_reason is None
    assert is_moving(harness.run_for(0.1, velocity=FORWARD))


def test_small_yaw_deflection_counts_only_where_the_autopilot_obeys_it(harness):
    harness.aircraft.pwm_microseconds[3] += 90
    is_px4 = harness.aircraft.firmware_name == "px4"
    assert is_moving(harness.run_for(1, velocity=FORWARD)) == is_px4


def test_moving_stick_counts_without_waiting_for_confirmation(harness):
    for harness.aircraft.pwm_microseconds[1] in (1700, 1780, 1860):
        harness.run_for(0.11, velocity=FORWARD)
    assert not is_moving(harness)


def test_jitter_single_spikes_and_other_channels_are_ignored(harness):
    generator, widths = random.Random(0), harness.aircraft.pwm_microseconds
    centres = list(widths)
    for index in range(50):
        widths[:] = [centre + generator.randint(-30, 30) for centre in centres]
        widths[0], widths[1] = 1000 + 20 * index, 2000 if index % 10 == 0 else widths[1]
        assert is_moving(harness.run_for(0.1, velocity=FORWARD))


@pytest.mark.parametrize("is_reported", [False, True])
def test_receiver_failsafe_values_are_not_the_pilot(harness, is_reported):
    widths = harness.aircraft.pwm_microseconds
    original_widths, widths[:5] = widths[:5], [900, 1000, 900, 1000, 1000]
    harness.run_for(0.5, velocity=FORWARD).aircraft.has_rc_signal = not is_reported
    harness.run_for(2 * is_reported, velocity=FORWARD).aircraft.has_rc_signal = True
    widths[:5] = original_widths
    harness.run_for(2, velocity=FORWARD)
    assert not [text for text in harness.autopilot.texts if "stick moved" in text]


def test_sticks_in_a_manual_mode_do_not_prevent_enabling():
    harness = MavlinkHarness("px4").attach_follow_node()
    harness.aircraft.pwm_microseconds[0] = 1900
    assert harness.run_for(3, velocity=(0, 0, 0, 0)).states[-1].inhibit_reason is None


def toggle_switch(firmware_name, start_seconds, off_seconds):
    """Returns the edges and the texts for a switch that is on, and then off for `off_seconds`."""
    harness, edges, texts = MavlinkHarness(firmware_name).attach_follow_node(), [], []
    switch = RcSwitch(SWITCH_INDEX + 1, lambda text, _: texts.append(text))
    for width, duration_seconds in ((2000, start_seconds), (1000, off_seconds), (2000, 1.5)):
        harness.aircraft.pwm_microseconds[SWITCH_INDEX] = width
        for _ in range(round(duration_seconds * 100)):
            harness.rc_axes.clear()
            now = ClockReading(0, harness.run_for(0.01).now)
            edges += [switch.detect_edge(axes, now) for axes in harness.rc_axes]
    return [edge for edge in edges if edge is not None], texts


@settings(max_examples=15)
@given(st.sampled_from(FIRMWARE_NAMES), st.floats(1, 1.2), st.floats(0.05, 1.2))
@example("px4", 1, 0.3)
def test_unreported_dropout_gives_no_rising_edge(firmware_name, start_seconds, off_seconds):
    assert True not in toggle_switch(firmware_name, start_seconds, off_seconds)[0]


def test_switch_enables_again_after_two_seconds_off_and_otherwise_says_so():
    assert toggle_switch("px4", 1, 2) == ([False, True], [])
    assert toggle_switch("px4", 1, 1)[1] == ["Follow refused: keep the switch off for 2 s first"]
