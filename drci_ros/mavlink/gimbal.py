"""A client of the MAVLink gimbal protocol v2, which steers with angle setpoints."""

import math
from functools import partial

from drci_ros.control.gimbal import GIMBAL_PERIOD_SECONDS
from drci_ros.control.limits import RampedLimit, clamp_value
from drci_ros.core.faults import Fault, FaultCode
from drci_ros.mavlink.attitudes import AttitudeReceiver, mirror_rotation
from drci_ros.mavlink.autopilot import AutopilotMonitor
from drci_ros.mavlink.gimbal_arbiter import RETRY_INTERVAL_SECONDS, GimbalControlArbiter
from drci_ros.mavlink.gimbal_override import RETRACTED, MountOverride, MountOverrideDetector
from drci_ros.mavlink.gimbal_selector import GimbalDeviceSelector
from drci_ros.mavlink.gimbal_setpoint import SetpointIntegrator
from drci_ros.mavlink.mount import Stabilisation
from drci_ros.mavlink.mount_kinematics import build_setpoint_rotation
from drci_ros.mavlink.mount_reader import MountReader
from drci_ros.mavlink.settings import MavlinkSettings
from drci_ros.vehicle.dialect import MavlinkMessage, SendCallback, WarnCallback, mav
from drci_ros.vehicle.parameters import ParameterSource
from drci_ros.vehicle.received_message import ReceivedMessage
from drci_ros.vehicle.status_text import StatusTextQueue, send_status_text
from drci_ros.vehicle.telemetry import convert_pwm_to_axes, get_pwm_microseconds
from drci_ros.vehicle.velocity_gate import COMMAND_TIMEOUT_SECONDS, find_command_fault

LOCK_FLAGS = mav.GIMBAL_MANAGER_FLAGS_ROLL_LOCK | mav.GIMBAL_MANAGER_FLAGS_PITCH_LOCK
ZERO_RATES = (0.0, 0.0)
# After a stop, the last setpoint is repeated for this long, in case one is lost.
HOLD_DURATION_SECONDS = 0.1
MIN_HOLD_INTERVAL_SECONDS = GIMBAL_PERIOD_SECONDS * 0.75
# While there is a track, control is kept through pauses of this length in the rates.
RELEASE_DELAY_SECONDS = 3.0
MAX_RELEASE_RETRY_COUNT = 3
# For this long after a setpoint, the gimbal may still be executing it, or its report is pending.
SETTLING_SECONDS = 0.6
MODE_MESSAGE_COUNT = 3

NO_ATTITUDE = Fault(FaultCode.GIMBAL_ATTITUDE_TIMEOUT, "no gimbal reports its attitude")


class GimbalManagerClient:
    """Turns rate commands into setpoints. When they end, holds the angles and releases control.

    Attributes:
        is_active: Whether setpoints are being sent.
        has_target: Set it while there is a track, even if its target is lost.
    """

    def __init__(
        self,
        settings: MavlinkSettings,
        monitor: AutopilotMonitor,
        attitudes: AttitudeReceiver,
        parameters: ParameterSource,
        send_message: SendCallback,
        warn: WarnCallback,
    ) -> None:
        self.selector = selector = GimbalDeviceSelector(settings.gimbal_id)
        self.arbiter = GimbalControlArbiter(monitor, selector, send_message, self._report_fault)
        self.mount_reader = MountReader(monitor, selector, parameters, send_message)
        self.overrides = MountOverrideDetector(parameters, selector)
        self.is_active = self.has_target = False
        self._monitor = monitor
        self._attitudes = attitudes
        self._send_message = send_message
        self._warn = warn
        self._status_texts = StatusTextQueue(partial(send_status_text, send_message))
        self._integrator = SetpointIntegrator()
        self._rate_limit = RampedLimit(math.radians(settings.gimbal_rate_limit))
        self._last_rates = 0.0, 0.0
        self._attitude_timeout_seconds = settings.autopilot_timeout
        self._expires_at = self._sent_at = self._released_at = -math.inf
        self._is_release_pending = False
        self._remaining_release_retries = MAX_RELEASE_RETRY_COUNT
        self._mode_messages: list[MavlinkMessage] = []
        self._reported_faults: set[Fault] = set()

    @property
    def state(self) -> str:
        """The value of the diagnostic key `gimbal`."""
        if self.arbiter.yield_reason:
            return "yielded"
        if not self.is_active:
            return "idle"
        return "steering" if self.arbiter.has_control else "claiming"

    def update_settings(self, settings: MavlinkSettings, now: float) -> None:
        rate = max(map(abs, self._last_rates)) if self.is_active else 0.0
        self._rate_limit.set_limit(math.radians(settings.gimbal_rate_limit), rate, now)
        self._attitude_timeout_seconds = settings.autopilot_timeout

    def get_fault(self, now: float) -> Fault | None:
        """Returns why the gimbal cannot be steered, or why its attitude is not published."""
        mount = self.mount_reader.mount
        attitude_fault = mount.attitude_fault if mount else None
        return self.arbiter.yield_reason or self._get_steering_fault(now) or attitude_fault

    def announce_text(self, text: str) -> None:
        """Sends a warning to the pilot."""
        self._status_texts.enqueue_text(f"Gimbal: {text}", is_warning=True)

    def start_track(self) -> None:
        """Call it when a new target is selected."""
        self.arbiter.allow_takeover()
        self.mount_reader.refresh_mount()
        self.overrides.retry_unread_parameters()
        self._mode_messages.clear()
        self._reported_faults.clear()

    def submit_rates(
        self, yaw_rate: float, pitch_rate: float, age_seconds: float, now: float
    ) -> None:
        """Applies rates that were computed `age_seconds` ago, in rad/s to the left and down."""
        if not (yaw_rate or pitch_rate):
            self.stop_motion(now)
        elif fault := find_command_fault((yaw_rate, pitch_rate), age_seconds):
            detail = f"treated a gimbal rate command as a stop: {fault}"
            self._warn(Fault(FaultCode.GIMBAL_RATES_INVALID, detail, fault.key))
            self.stop_motion(now)
        elif not self._monitor.is_connected(now) or self.arbiter.yield_reason:
            self.stop_motion(now)
        elif fault := self._get_steering_fault(now):
            # The first attitude and the mount's parameters take a moment after a connection.
            if now - self._monitor.connected_at > self._attitude_timeout_seconds:
                self._report_fault_once(fault)
            self.stop_motion(now)
        elif self.arbiter.acquire_control(now):
            if not self.is_active:
                if now - self._sent_at > SETTLING_SECONDS:
                    self._integrator.reset_setpoint()
                self._sent_at = -math.inf
            self.is_active = self._is_release_pending = True
            self._expires_at = now + COMMAND_TIMEOUT_SECONDS
            self._remaining_release_retries = MAX_RELEASE_RETRY_COUNT
            limit = self._rate_limit.get_limit(now)
            rates = clamp_value(yaw_rate, -limit, limit), clamp_value(pitch_rate, -limit, limit)
            self._last_rates = rates
            self._send_setpoint(rates, now)

    def stop_motion(self, now: float) -> None:
        self._expires_at = min(self._expires_at, now)
        self.run_cycle(now)

    def run_cycle(self, now: float) -> None:
        """Call it periodically."""
        self._status_texts.run_cycle(now)
        if self._mode_messages:
            self._send_message(self._mode_messages.pop())
        if not self._is_release_pending:
            return
        stopped_seconds = now - self._expires_at
        release_delay_seconds = RELEASE_DELAY_SECONDS if self.has_target else HOLD_DURATION_SECONDS
        if self.arbiter.yield_reason or stopped_seconds > release_delay_seconds:
            self.is_active = self._is_release_pending = False
            self._release_control(now)
        elif stopped_seconds > HOLD_DURATION_SECONDS and not self._is_stabilising():
            self.is_active = False
        elif stopped_seconds >= 0 and now - self._sent_at >= MIN_HOLD_INTERVAL_SECONDS:
            self._send_setpoint(ZERO_RATES, now)

    def is_finished(self) -> bool:
        """Returns whether control has been released after a stop."""
        return not self._is_release_pending

    def send_due_requests(self, now: float) -> None:
        """Call it periodically while the autopilot is connected."""
        reader = self.mount_reader
        reader.send_due_requests(now)
        if self._is_ardupilot() and self.selector.device_id:
            self.overrides.request_rc_options(self._monitor.connected_at, now)
        mount = reader.mount
        if fault := reader.fault or (mount and (mount.steering_fault or mount.attitude_fault)):
            self._report_fault_once(fault)

    def receive_attitude(self, status: ReceivedMessage, now: float) -> None:
        """Handles a GIMBAL_DEVICE_ATTITUDE_STATUS message from any component of the vehicle."""
        if not self.selector.match_attitude(status):
            return
        self._apply_override(self.overrides.detect_flag_override(status.flags), now)
        mount = self.mount_reader.mount
        if mount and (angles := self._attitudes.receive_gimbal_attitude(status, mount, now)):
            self._integrator.add_measurement(angles, now - status.age_seconds)

    def receive_event(self, message: ReceivedMessage, now: float) -> None:
        """Handles a message from the autopilot."""
        match message.type_name:
            case "GIMBAL_MANAGER_STATUS" if self.selector.match_manager_status(message):
                self.arbiter.receive_status(message, now)
                self._release_stale_control(now)
            case "GIMBAL_MANAGER_INFORMATION":
                self.mount_reader.receive_information(message)
            case "COMMAND_ACK":
                self.arbiter.receive_acknowledgement(message, now)
            case "RC_CHANNELS" if self.overrides.channel_indices:
                axes = convert_pwm_to_axes(get_pwm_microseconds(message))
                self._apply_override(self.overrides.detect_rc_override(axes), now)

    def receive_parameter(self, name: str, value: float) -> None:
        self.mount_reader.receive_parameter(name, value)
        self.overrides.receive_parameter(name, value)

    def _get_steering_fault(self, now: float) -> Fault | None:
        if not (mount := self.mount_reader.mount):
            return self.mount_reader.fault or NO_ATTITUDE
        if self.overrides.is_retracted:
            return RETRACTED
        is_stale = now - self._integrator.measured_at > self._attitude_timeout_seconds
        return mount.steering_fault or (NO_ATTITUDE if is_stale else None)

    def _is_ardupilot(self) -> bool:
        return bool(self._monitor.firmware == mav.MAV_AUTOPILOT_ARDUPILOTMEGA)

    def _is_stabilising(self) -> bool:
        """Returns whether the setpoint depends on the vehicle's attitude."""
        mount = self.mount_reader.mount
        return bool(mount and mount.stabilisation.needs_companion)

    def _apply_override(self, override: MountOverride | None, now: float) -> None:
        was_commanding = now - self._sent_at < SETTLING_SECONDS
        if not (override and (was_commanding or self.has_target)):
            return
        self.arbiter.yield_control(override.reason)
        if was_commanding and override.mode is not None and self._is_ardupilot():
            message = self.overrides.build_mode_message(self._monitor.autopilot, override.mode)
            self._mode_messages = [message] * MODE_MESSAGE_COUNT if message else []

    def _release_stale_control(self, now: float) -> None:
        """Repeats a release that was lost, or that a killed process never sent."""
        is_stale = self.is_finished() and self.arbiter.owner == self._monitor.companion
        is_retry_due = now - self._released_at >= RETRY_INTERVAL_SECONDS
        if is_stale and is_retry_due and self._remaining_release_retries:
            self._remaining_release_retries -= 1
            self._release_control(now)

    def _release_control(self, now: float) -> None:
        self._released_at = now
        self.arbiter.release_control()

    def _send_setpoint(self, rates: tuple[float, float], now: float) -> None:
        mount, elapsed_seconds = self.mount_reader.mount, now - self._sent_at
        if not mount or elapsed_seconds < mount.min_setpoint_interval_seconds:
            return
        # The first rates apply for one nominal period.
        if elapsed_seconds > COMMAND_TIMEOUT_SECONDS + GIMBAL_PERIOD_SECONDS:
            elapsed_seconds = GIMBAL_PERIOD_SECONDS
        self._sent_at = now
        angles = self._integrator.integrate_rates(rates, elapsed_seconds, mount, now)
        rotation = build_setpoint_rotation(mount, angles, self._attitudes.predict_tilt(now))
        flags = 0 if mount.stabilisation is Stabilisation.COMPANION else LOCK_FLAGS
        # ArduPilot drops a message that has both angles and rates.
        self._send_message(
            mav.MAVLink_gimbal_manager_set_attitude_message(
                *self._monitor.autopilot,
                flags,
                self.selector.device_id,
                mirror_rotation(rotation),
                *[math.nan] * 3,
            )
        )

    def _report_fault_once(self, fault: Fault) -> None:
        if fault not in self._reported_faults:
            self._reported_faults.add(fault)
            self._report_fault(fault)

    def _report_fault(self, fault: Fault) -> None:
        self._warn(fault)
        self.announce_text(str(fault))
