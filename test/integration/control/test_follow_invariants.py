"""Safety invariants of FollowSupervisor under random event sequences."""

import math

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule
from support.harnesses.follow import SENSOR_INPUTS, build_moving_harness

from drci_ros.control.follow import FOLLOW_PERIOD_SECONDS
from drci_ros.control.follow_controller import OPEN_LOOP_RETREAT_SECONDS
from drci_ros.control.vehicle_state import BodyVelocity
from drci_ros.core.faults import Fault, FaultCode

GEOFENCE_RADIUS_METRES = 10.0
STANDOFF_METRES = 6.0


class FollowInvariantMachine(RuleBasedStateMachine):
    """`is_allowed` models the pilot's permission, independently of the code under test."""

    @initialize(
        firmware=st.sampled_from([("px4", "OFFBOARD"), ("ardupilot", "GUIDED")]),
        is_enabled=st.sampled_from([True, True, True, False]),
    )
    def create_harness(self, firmware, is_enabled):
        self.harness = build_moving_harness(
            *firmware,
            max_speed=2.0,
            max_jump=10.0,
            follow_channel=1,
            leash=GEOFENCE_RADIUS_METRES,
            stand_off=STANDOFF_METRES,
        )
        self.geofence_centre = self.harness.position[:2]
        self.velocity_mode, self.is_allowed, self.has_followed = firmware[1], True, True
        self.received_at = dict.fromkeys([*SENSOR_INPUTS, "state"], self.harness.time)
        self.reported_track_id, self.reported_state = "1", self.harness.vehicle_state
        self.target_seen_at = self.harness.time
        if not is_enabled:
            self.disable_following()

    @rule()
    def enable_following(self):
        if not self.harness.enable_following() and not self.is_allowed:
            self.is_allowed, self.has_followed = True, False
        self.run_cycles(4)

    @rule()
    def disable_following(self):
        reason = Fault(FaultCode.DISABLED_BY_SERVICE, "disabled")
        self.harness.supervisor.disable_following(reason, self.harness.now)
        self.is_allowed = False
        self.run_cycles(1)

    @rule(value=st.sampled_from([-1, 1]))
    def set_rc_switch(self, value):
        if "rc" not in self.harness.stopped_inputs and self.harness.rc_axes == [-value]:
            self.is_allowed, self.has_followed = value > 0, False
        self.harness.rc_axes = [value]
        self.run_cycles(2)

    @rule(
        is_in_velocity_mode=st.booleans(),
        armed=st.sampled_from([True, True, False]),
        airborne=st.sampled_from([True, True, False]),
    )
    def set_vehicle_state(self, is_in_velocity_mode, armed, airborne):
        mode = self.velocity_mode if is_in_velocity_mode else "LAND"
        self.harness.update_vehicle_state(mode=mode, armed=armed, airborne=airborne)
        self.run_cycles(1)

    @rule(names=st.sets(st.sampled_from([*SENSOR_INPUTS, "state"]), max_size=1))
    def stop_inputs(self, names):
        self.harness.stopped_inputs = names
        self.run_cycles(14)

    @rule(track_id=st.sampled_from([None, "1", "1", "2"]))
    def set_track_id(self, track_id):
        self.harness.track_id = track_id
        self.run_cycles(3)

    @rule(
        displacement=st.tuples(st.floats(-5, 3), st.floats(-3, 3)),
        target_height=st.sampled_from([1.8, 1.8, 0.9, 3]),
    )
    def move_target(self, displacement, target_height):
        self.harness.target = self.harness.target + displacement + 1e-3
        self.harness.target_height = target_height
        self.run_cycles(10)

    @rule(displacement=st.tuples(*[st.floats(-2, 2)] * 3), heading=st.floats(-0.4, 0.4))
    def move_vehicle(self, displacement, heading):
        self.harness.position, self.harness.heading = self.harness.position + displacement, heading
        self.run_cycles(10)

    @rule()
    def move_both_past_geofence(self):
        harness, displacement = self.harness, np.array([GEOFENCE_RADIUS_METRES / 8, 0, 0])
        for _ in range(10):
            harness.position = harness.position + displacement
            harness.target = harness.target + displacement[:2]
            self.run_cycles(1)

    @rule()
    def move_target_inside_standoff(self):
        self.harness.target = np.add(self.harness.position[:2], (STANDOFF_METRES - 0.2, 0))
        self.run_cycles(4)

    @rule(stall_seconds=st.sampled_from([0.1, 1.0]))
    def stall_process(self, stall_seconds):
        self.harness.time += stall_seconds
        self.run_cycles(1)

    @rule(offset_seconds=st.sampled_from([-30, -0.3, 0.3, 30]), is_bearing_first=st.booleans())
    def step_ros_clock(self, offset_seconds, is_bearing_first):
        self.harness.epoch += offset_seconds
        self.harness.is_bearing_first = is_bearing_first
        self.run_cycles(20)

    @rule(cycle_count=st.sampled_from([40, 130]))
    def run_cycles(self, cycle_count):
        for _ in range(cycle_count):
            previous_command = self.harness.commands[-1] or BodyVelocity()
            command = self.harness.run_for()
            self._update_model()
            if command and any(command):
                self._assert_command_is_safe(command, previous_command)

    def _update_model(self):
        harness, stopped = self.harness, self.harness.stopped_inputs
        self.received_at |= {name: harness.time for name in self.received_at if name not in stopped}
        if harness.track_id and "camera" not in stopped:
            self.target_seen_at = harness.time
        if "state" not in stopped:
            self.reported_state = harness.vehicle_state
        has_left_mode = self.has_followed and self.reported_state.mode != self.velocity_mode
        if not self.reported_state.is_flying or has_left_mode:
            self.is_allowed = False
        self.has_followed |= harness.follow_state == "following"
        if harness.follow_state not in ("following", "holding"):
            self.geofence_centre = None
        elif self.geofence_centre is None:
            self.geofence_centre = harness.position[:2]
        if "camera" not in stopped and harness.track_id not in (None, self.reported_track_id):
            self.reported_track_id, self.is_allowed = harness.track_id, False

    def _assert_command_is_safe(self, command, previous_command):
        harness = self.harness
        speed, previous_speed = math.hypot(*command[:2]), math.hypot(*previous_command[:2])
        assert self.is_allowed
        assert self.reported_state.mode == self.velocity_mode
        if not harness.track_id and "camera" not in harness.stopped_inputs:
            assert harness.supervisor.target_locator.observation.is_clipped
            assert harness.time - self.target_seen_at <= OPEN_LOOP_RETREAT_SECONDS + 1e-9
        assert all(harness.time - self.received_at[name] < 0.3 for name in SENSOR_INPUTS)
        assert speed <= 2 + 1e-9
        assert abs(command.up) <= 0.5
        assert abs(command.yaw) <= math.radians(45)
        assert speed <= previous_speed + 2 * 2 * FOLLOW_PERIOD_SECONDS + 1e-9
        if "position" not in harness.stopped_inputs:
            assert harness.position[2] >= 4
            assert math.dist(harness.position[:2], self.geofence_centre) < GEOFENCE_RADIUS_METRES
        if harness.track_id and not harness.stopped_inputs:
            east, north = harness.target - harness.position[:2]
            azimuth = math.atan2(north, east) - harness.heading
            closing_speed = command.forward * math.cos(azimuth) + command.left * math.sin(azimuth)
            assert closing_speed < 0.1 or math.hypot(east, north) > STANDOFF_METRES


TestFollowInvariants = FollowInvariantMachine.TestCase
TestFollowInvariants.settings = settings(max_examples=50, stateful_step_count=15)
