"""Runs the MAVLink node's logic against the mock firmware, with real packets and simulated time."""

import math

from pymavlink.dialects.v20 import common as mav
from support.mocks.autopilot import GROUND_STATION, MockFirmware, pack_message, unpack_messages
from support.mocks.gimbal import MOUNTS

from drci_ros.control.vehicle_state import BodyVelocity
from drci_ros.mavlink.codec import MavlinkCodec
from drci_ros.mavlink.companion import CompanionComponent
from drci_ros.mavlink.settings import MavlinkSettings

AUTOPILOT = (1, 1)
COMPANION = (1, 105)
STEP_SECONDS = 0.01


def build_command(command_id, *parameters, to=COMPANION, confirmation=0):
    padded = (*parameters, *[0] * (7 - len(parameters)))
    return mav.MAVLink_command_long_message(*to, command_id, confirmation, *padded)


def build_heartbeat(vehicle_type=mav.MAV_TYPE_QUADROTOR, autopilot=mav.MAV_AUTOPILOT_PX4):
    return mav.MAVLink_heartbeat_message(vehicle_type, autopilot, 0, 0, 3, 3)


def build_gimbal_attitude(quaternion, flags=32, delta_yaw=math.nan, device_id=0):
    return mav.MAVLink_gimbal_device_attitude_status_message(
        0, 0, 0, flags, quaternion, 0, 0, 0, 0, delta_yaw, 0, device_id
    )


def build_manager_status(owner, device_id):
    return mav.MAVLink_gimbal_manager_status_message(0, 12, device_id, *owner, 0, 0)


def create_mount_harness(mount, parameters=(), **settings):
    """Returns a connected harness for a key of MOUNTS, whose tracker is idle."""
    harness = MavlinkHarness(MOUNTS[mount].firmware_name, mount=mount, **settings)
    harness.aircraft.parameters.update(parameters)
    harness.companion.tracker_snapshot.clear_target()
    return harness.run_for(0.5)


class MavlinkHarness:
    """Also implements TrackerControls and TelemetryOutputs, and records the calls to them.

    Methods that return nothing else return the harness, for chaining.
    """

    def __init__(self, firmware_name="px4", system=1, mount=None, **settings):
        self.autopilot, self.now = MockFirmware(firmware_name, system, mount), 1000.0
        self.aircraft, self.gimbal = self.autopilot.aircraft, self.autopilot.gimbal
        self.faults, self.warnings = [], []
        self.selections, self.stop_count, self.is_tracker_running = [], 0, True
        self.states, self.positions, self.rc_axes = [], [], []
        self.publish_state = self.states.append
        self.publish_position = self.positions.append
        self.publish_rc_channels = self.rc_axes.append
        self.fixes, self.grounds, self.has_location_subscriber = [], [], False
        self.publish_fix, self.publish_ground = self.fixes.append, self.grounds.append
        self.is_fix_needed = self.is_ground_needed = lambda: self.has_location_subscriber
        self._pending_messages, self._codec = [], MavlinkCodec()
        self.companion = CompanionComponent(
            MavlinkSettings(**settings),
            self._transmit_message,
            self,
            self,
            self._record_warning,
            self.now,
        )
        self.interface = self.companion.autopilot_interface

    def attach_follow_node(self):
        self.interface.is_enabled = True
        return self

    def enter_velocity_mode(self):
        """Takes off, and switches to Offboard or Guided."""
        self.aircraft.take_off()
        self.attach_follow_node().run_for(2.5, velocity=(0, 0, 0, 0))
        assert self.aircraft.switch_mode(self.aircraft.velocity_mode)
        return self.run_for(1.1, velocity=(0, 0, 0, 0))

    def select_target(self, selection, stamp):
        if self.is_tracker_running:
            self.selections.append((selection, stamp))
        return self.is_tracker_running

    def stop_tracking(self):
        self.stop_count += self.is_tracker_running
        return self.is_tracker_running

    def run_for(self, duration_seconds, rates=None, velocity=None):
        """Advances time. The (left, down) gimbal `rates` and `velocity` are submitted at 50 Hz."""
        for step_index in range(round(duration_seconds / STEP_SECONDS)):
            if rates and step_index % 2 == 0:
                self.companion.gimbal.submit_rates(*rates, 0.0, self.now)
            if velocity and step_index % 2 == 0:
                self.interface.gate.submit_command(BodyVelocity(*velocity), 0.0, self.now)
            self.now += STEP_SECONDS
            self._enqueue_messages(self.autopilot.run_cycle(self.now))
            messages, self._pending_messages = self._pending_messages, []
            self.companion.process_messages(messages, STEP_SECONDS, self.now)
        return self

    def deliver_message(self, message, sender=GROUND_STATION, queue_delay=0.0):
        """Delivers `message` at once, and returns the messages that are sent in that cycle."""
        start_index = len(self.autopilot.received)
        messages = self._codec.decode(pack_message(message, sender))
        self.companion.process_messages(messages, queue_delay, self.now)
        return [entry.message for entry in self.autopilot.received[start_index:]]

    def execute_command(self, command, queue_delay=0.0):
        """Delivers `command`, and returns the result in its single acknowledgement."""
        replies = self.deliver_message(command, GROUND_STATION, queue_delay)
        (ack,) = (reply for reply in replies if reply.get_type() == "COMMAND_ACK")
        assert ack.command == command.command
        assert (ack.target_system, ack.target_component) == GROUND_STATION
        return ack.result

    def add_result(self, box=None, track_id="1", stamp=50 * 10**9):
        """Reports the tracker's result for a 640x480 image."""
        self.companion.tracker_snapshot.image_size = (640, 480)
        self.companion.add_tracking_result(stamp, box, track_id, self.now)
        return self

    def _record_warning(self, fault):
        self.faults.append(fault)
        self.warnings.append(fault.detail)

    def _transmit_message(self, message, sender):
        (decoded,) = unpack_messages(pack_message(message, sender))
        self._enqueue_messages(self.autopilot.receive_message(decoded, self.now))

    def _enqueue_messages(self, outgoing):
        for sender, message in outgoing:
            self._pending_messages += self._codec.decode(pack_message(message, sender))
