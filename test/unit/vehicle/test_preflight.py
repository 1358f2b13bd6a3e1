import math

import pytest
from support.harnesses.mavlink import MavlinkHarness
from support.mocks.aircraft import FACTORY_PARAMETERS

from drci_ros.control.vehicle_state import VehicleState
from drci_ros.core.faults import FaultCode
from drci_ros.vehicle.preflight import PASSED_TEXT
from drci_ros.vehicle.preflight_rules import get_preflight_rules

# The changes to the mock's parameters that leave no warning.
SAFE_OVERRIDES = {"px4": {"COM_RC_OVERRIDE": 3}, "ardupilot": {}}
FORWARD = (1, 0, 0, 0)
TIMEOUT_REFUSAL = "set GUID_TIMEOUT to 1 or less (flies on if commands stop)"


def run_preflight(firmware_name, duration_seconds=1, **parameters):
    """A parameter value of None removes that parameter from the firmware."""
    harness = MavlinkHarness(firmware_name)
    harness.aircraft.parameters |= SAFE_OVERRIDES[firmware_name] | parameters
    return harness.attach_follow_node().run_for(duration_seconds)


def get_inhibit_text(harness):
    """Reads the reason as a subscriber to `vehicle_state` does."""
    state = VehicleState.from_key_values(harness.states[-1].to_key_values())
    return str(state.inhibit_reason or "")


def test_factory_guided_timeout_blocks_any_sender_until_it_is_corrected():
    harness = MavlinkHarness("ardupilot")
    harness.aircraft.parameters |= FACTORY_PARAMETERS["ardupilot"]
    assert not harness.run_for(3).autopilot.texts
    harness.enter_velocity_mode().run_for(1, velocity=FORWARD)
    assert not harness.autopilot.setpoints
    assert get_inhibit_text(harness) == TIMEOUT_REFUSAL
    assert TIMEOUT_REFUSAL in " ".join(harness.autopilot.texts)
    assert TIMEOUT_REFUSAL in harness.interface.preflight.summary

    harness.aircraft.parameters["GUID_TIMEOUT"] = 0.5
    assert any(harness.run_for(1.5, velocity=FORWARD).aircraft.commanded_velocity)
    assert (harness.states[-1].command_timeout, harness.autopilot.texts[-1]) == (0.5, PASSED_TEXT)
    harness.autopilot.assert_only_allowed_messages()


def test_px4_factory_parameters_give_one_warning_and_do_not_block_motion():
    harness = MavlinkHarness("px4").enter_velocity_mode().run_for(0.2, velocity=FORWARD)
    assert harness.autopilot.texts == ["Check COM_RC_OVERRIDE: sticks cannot take over"]
    assert any(harness.aircraft.commanded_velocity)


@pytest.mark.parametrize(
    ("firmware_name", "name"), [("px4", "COM_OF_LOSS_T"), ("ardupilot", "GUID_TIMEOUT")]
)
def test_change_without_a_broadcast_stops_the_aircraft(firmware_name, name):
    harness = MavlinkHarness(firmware_name).enter_velocity_mode().run_for(1, velocity=FORWARD)
    harness.aircraft.parameters[name] = 5.0
    assert not any(harness.run_for(8, velocity=FORWARD).aircraft.commanded_velocity)
    assert f"Follow stopped: set {name} to 1 or less" in " ".join(harness.autopilot.texts)


@pytest.mark.parametrize(
    ("firmware_name", "name", "safe_values", "warning_values", "required_values"),
    [
        ("px4", "COM_RC_OVERRIDE", [2, 3], [0, 1], {}),
        ("px4", "COM_RC_IN_MODE", [0, 2, 3], [1], {4: "3"}),
        ("px4", "COM_RC_LOSS_T", [0.5], [], {2.0: "0.5 or less"}),
        ("px4", "COM_RCL_EXCEPT", [3], [], {4: "0", 7: "3"}),
        ("px4", "NAV_RCL_ACT", [1, 3], [5, 6], {0: "1, 2 or 3"}),
        ("px4", "COM_OF_LOSS_T", [0.3, 1.0], [], {1.5: "1 or less"}),
        ("px4", "COM_OBL_RC_ACT", [3, 4, 5], [], dict.fromkeys([1, 2, 6, 7], "0, 3, 4 or 5")),
        ("px4", "COM_HOME_EN", [1], [], {0: "1"}),
        ("ardupilot", "FLTMODE_CH", [8], [0], {}),
        ("ardupilot", "RC_OPTIONS", [34], [33], {36: "32"}),
        ("ardupilot", "RC_OVERRIDE_TIME", [0.0], [], {-1.0: "3"}),
        ("ardupilot", "FS_THR_ENABLE", [3], [], {0: "1"}),
        ("ardupilot", "FS_OPTIONS", [19], [], {4: "0", 20: "16"}),
        ("ardupilot", "GUID_TIMEOUT", [0.5], [], {3.0: "1 or less"}),
        ("ardupilot", "GUID_OPTIONS", [9], [4, 16], {33: "1"}),
        ("ardupilot", "SYSID_MYGCS", [254], [1], {}),
    ],
)
def test_each_value_passes_warns_or_refuses(
    firmware_name, name, safe_values, warning_values, required_values
):
    for value in safe_values:
        harness = run_preflight(firmware_name, **{name: value})
        assert (harness.autopilot.texts, get_inhibit_text(harness)) == ([PASSED_TEXT], "")
    for value in warning_values:
        harness = run_preflight(firmware_name, **{name: value})
        (text,) = harness.autopilot.texts
        assert text.startswith(f"Check {name}: ")
        assert not get_inhibit_text(harness)
    for value, required_value in required_values.items():
        harness = run_preflight(firmware_name, **{name: value})
        assert get_inhibit_text(harness).startswith(f"set {name} to {required_value} (")


def test_joystick_on_px4_requires_its_stick_override():
    harness = run_preflight("px4", COM_RC_IN_MODE=1, COM_RC_OVERRIDE=1)
    assert get_inhibit_text(harness).startswith("set COM_RC_OVERRIDE to 3")


@pytest.mark.parametrize(
    ("firmware_name", "legacy_name", "name", "safe_value", "unsafe_value"),
    [
        ("px4", "COM_RC_OVERRIDE", "MAN_OVERRIDE_SPD", 1.0, -1.0),
        ("ardupilot", "SYSID_MYGCS", "MAV_GCS_SYSID", 255, 1),
    ],
)
def test_renamed_parameter_replaces_the_legacy_one(
    firmware_name, legacy_name, name, safe_value, unsafe_value
):
    safe = run_preflight(firmware_name, **{legacy_name: None, name: safe_value})
    assert safe.autopilot.texts == [PASSED_TEXT]
    unsafe = run_preflight(firmware_name, **{legacy_name: None, name: unsafe_value})
    assert name in unsafe.interface.preflight.summary


def test_unread_parameters_refuse_by_name_until_they_arrive():
    harness = run_preflight("px4", 0, COM_RCL_EXCEPT=None, COM_OF_LOSS_T=math.nan)
    harness.autopilot.parameter_replies_to_drop = 30
    assert harness.run_for(4).interface.preflight.summary == "reading"
    assert harness.states[-1].inhibit_reason.code is FaultCode.PREFLIGHT_PENDING
    assert get_inhibit_text(harness.run_for(3)) == "could not read COM_RCL_EXCEPT, COM_OF_LOSS_T"
    assert " ".join(harness.autopilot.texts).endswith(get_inhibit_text(harness))
    harness.aircraft.parameters |= {"COM_RCL_EXCEPT": 0, "COM_OF_LOSS_T": 1.0}
    assert not get_inhibit_text(harness.run_for(1.2))


def test_unread_parameter_of_a_warning_does_not_refuse():
    harness = run_preflight("ardupilot", 6, FLTMODE_CH=None)
    assert harness.autopilot.texts == ["Follow check could not read FLTMODE_CH"]
    assert not get_inhibit_text(harness)


def test_result_is_announced_again_after_a_reconnect_and_on_arming():
    harness = run_preflight("px4", 5, NAV_RCL_ACT=6)
    assert len(harness.autopilot.texts) == 1
    harness.autopilot.is_transmit_disabled = True
    harness.run_for(2).autopilot.is_transmit_disabled = False
    assert len(harness.run_for(3).autopilot.texts) == 2
    harness.aircraft.armed = True
    assert len(harness.run_for(5).autopilot.texts) == 3


def test_check_starts_when_ardupilot_first_reports_a_multicopter():
    harness = MavlinkHarness("ardupilot").attach_follow_node()
    vehicle_type, harness.aircraft.type = harness.aircraft.type, 0
    harness.run_for(2).aircraft.type = vehicle_type
    assert harness.run_for(2).autopilot.texts == [PASSED_TEXT]


def test_each_rule_is_documented(repository_root):
    lines = (repository_root / "docs" / "mavlink.md").read_text().splitlines()
    for rule in (*get_preflight_rules("px4", 1, {}), *get_preflight_rules("ardupilot", 1, {})):
        assert any(rule.parameter in line and rule.consequence in line for line in lines), rule


def test_rules_for_one_parameter_have_distinct_throttle_keys():
    faults = run_preflight("ardupilot", RC_OPTIONS=0b101).faults
    assert len({fault.key for fault in faults if "RC_OPTIONS" in fault.detail}) == 2
