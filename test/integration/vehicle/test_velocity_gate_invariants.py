"""Safety invariants of VelocityCommandGate under random event sequences."""

import math
from dataclasses import replace
from itertools import pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from drci_ros.control.vehicle_state import BodyVelocity, VehicleState
from drci_ros.vehicle.settings import VelocityGateSettings
from drci_ros.vehicle.velocity_gate import VelocityCommandGate

VELOCITY = (2.0, 1.0, 0.5, 0.25)
ZERO = (0, 0, 0, 0)
OFFBOARD = VehicleState("px4", "OFFBOARD", armed=True, airborne=True)
GUIDED = replace(OFFBOARD, autopilot="ardupilot", mode="GUIDED")
INHIBITED_STATES = [
    None,
    replace(OFFBOARD, mode="POSCTL"),
    replace(OFFBOARD, armed=False),
    replace(GUIDED, mode="LOITER"),
    replace(GUIDED, airborne=False),
    replace(GUIDED, autopilot="other"),
]
ANY_FLOAT = st.floats(-20, 20) | st.floats()
# (velocity, age in seconds)
COMMANDS = st.tuples(
    st.sampled_from([VELOCITY, ZERO]) | st.tuples(*[ANY_FLOAT] * 4),
    st.sampled_from([0, 0, 0.1, 0.3, -1]),
)
# (vehicle state, command, cycle count)
STEPS = st.tuples(
    st.sampled_from([OFFBOARD, GUIDED]) | st.sampled_from(INHIBITED_STATES),
    st.none() | COMMANDS,
    st.sampled_from([1, 2, 6, 25, 130]),
)
FINAL_STEPS = [(OFFBOARD, None, 25), (OFFBOARD, (VELOCITY, 0), 30)]


@settings(max_examples=200)
@given(st.lists(STEPS, max_size=25))
def test_setpoints_respect_limits_vehicle_state_and_timeout_for_any_input(steps):
    now, valid_command_time, sent, state = 0.0, -math.inf, [], None

    def send_velocity(velocity):
        sent.append((now, velocity))
        assert math.hypot(*velocity[:2]) <= 5
        assert abs(velocity.up) <= 1
        assert abs(velocity.yaw) <= math.radians(120)
        assert now - valid_command_time < 1.22
        if any(velocity):
            assert state in (OFFBOARD, GUIDED)
            assert now - valid_command_time <= 0.2 + 1e-9

    gate = VelocityCommandGate(
        VelocityGateSettings(), lambda _: state, send_velocity, lambda *_: None, lambda _: None
    )
    for state, command, cycle_count in [*steps, *FINAL_STEPS]:  # noqa: B007
        if command:
            velocity, age_seconds = command
            if abs(age_seconds) < 0.2 and all(map(math.isfinite, velocity)):
                valid_command_time = now
            gate.submit_command(BodyVelocity(*velocity), age_seconds, now)
        for _ in range(cycle_count):
            now += 0.01
            gate.run_cycle(now)
    nonzero_velocities = [velocity for _, velocity in sent if any(velocity)]
    assert nonzero_velocities[-1] == VELOCITY, "the final valid command was not sent"
    assert sent[-1][1] == ZERO
    for (time, velocity), (next_time, _) in pairwise(sent[-4:]):
        assert not any(velocity) or next_time - time < 0.06
