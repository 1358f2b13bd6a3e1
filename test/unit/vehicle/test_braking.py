import pytest
from support.harnesses.mavlink import MavlinkHarness

from drci_ros.control.standoff import compute_braking_distance
from drci_ros.control.vehicle_state import VehicleState

RENAMED_PARAMETERS = {
    **dict.fromkeys(
        ["WPNAV_ACCEL", "PSC_JERK_XY", "ANGLE_MAX", "ATC_ACCEL_R_MAX", "ATC_ACCEL_P_MAX"]
    ),
    "WP_ACC": 2.5,
    "ATC_ANGLE_MAX": 30.0,
    "ATC_ACC_R_MAX": 1100.0,
    "ATC_ACC_P_MAX": 1100.0,
}


def read_state(firmware_name, parameters):
    harness = MavlinkHarness(firmware_name)
    harness.aircraft.parameters |= parameters
    state = harness.attach_follow_node().run_for(1).states[-1]
    assert state.inhibit_reason is None
    return VehicleState.from_key_values(state.to_key_values())


# Measured with ArduCopter 4.7.0-dev and PX4 1.16.0 in their simulators.
@pytest.mark.parametrize(
    ("firmware_name", "parameters", "speed", "is_timeout", "measured_distance"),
    [
        ("ardupilot", {}, 1.51, False, 1.20),
        ("ardupilot", {}, 5.13, False, 7.20),
        ("ardupilot", {}, 3.05, True, 6.13),
        ("ardupilot", {"GUID_TIMEOUT": 0.5}, 3.05, True, 4.65),
        ("ardupilot", {"WPNAV_ACCEL": 100.0}, 3.06, False, 5.14),
        ("ardupilot", {"WPNAV_ACCEL": 500.0}, 2.96, False, 3.87),
        ("ardupilot", {"WPNAV_ACCEL": 500.0, "PSC_JERK_XY": 20.0}, 3.09, False, 2.02),
        ("ardupilot", {"PSC_JERK_XY": 1.0}, 2.25, False, 7.34),
        ("px4", {}, 3, False, 4.01),
        ("px4", {}, 5, False, 8.71),
        ("px4", {}, 1.5, True, 3.41),
        ("px4", {}, 5, True, 11.13),
        ("px4", {"COM_OF_LOSS_T": 0.5}, 3, True, 5.15),
        ("px4", {"COM_OBL_RC_ACT": 5, "MPC_ACC_HOR": 2.0, "MPC_JERK_AUTO": 1.0}, 3, True, 7.84),
        ("px4", {"MPC_XY_VEL_P_ACC": 1.2}, 3, False, 4.78),
    ],
)
def test_limits_cover_the_measured_stops(
    firmware_name, parameters, speed, is_timeout, measured_distance
):
    state = read_state(firmware_name, parameters)
    distance = compute_braking_distance(speed, state) + is_timeout * speed * state.command_timeout
    assert measured_distance - 0.1 <= distance <= 1.35 * measured_distance


@pytest.mark.parametrize("jerk_name", ["PSC_JERK_NE", "PSC_NE_JERK"])
def test_renamed_parameters_in_si_units_give_the_same_limits(jerk_name):
    state = read_state("ardupilot", RENAMED_PARAMETERS | {jerk_name: 5.0})
    assert (state.braking_deceleration, state.braking_jerk) == (2.5, 5)


def test_lean_angle_and_angular_acceleration_lower_the_limits():
    assert read_state("ardupilot", {"PSC_ANGLE_MAX": 10.0}).braking_deceleration == 1.73
    assert read_state("ardupilot", {"ATC_ACCEL_P_MAX": 10000.0}).braking_jerk < 3.3


def test_higher_limit_counts_only_after_the_aircraft_has_left_guided():
    harness = MavlinkHarness("ardupilot").enter_velocity_mode()
    harness.aircraft.parameters["WPNAV_ACCEL"] = 400.0
    assert harness.run_for(8).states[-1].braking_deceleration == 2.5
    harness.aircraft.switch_mode("LOITER")
    assert harness.run_for(0.3).states[-1].braking_deceleration == 4


@pytest.mark.parametrize("text", ["0", "-1", "nan", "inf", "fast"])
def test_invalid_limit_from_another_publisher_refuses_by_name(text):
    assert (
        "braking_jerk" in VehicleState.from_key_values({"braking_jerk": text}).inhibit_reason.detail
    )
