"""Reads a recorded flight's messages, other than images, in one pass."""

import math
import posixpath
from array import array
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from drci_ros.bags.detections import DetectionIndex
from drci_ros.bags.reader import BagReader
from drci_ros.bags.serialisation import deserialise_record
from drci_ros.bags.settings import PlaybackRange
from drci_ros.bags.topics import find_flight_namespace
from drci_ros.bags.tracker_states import TrackerStateLog
from drci_ros.control.gimbal_limits import GimbalLimits
from drci_ros.control.vehicle_state import VehicleState
from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import BagError
from drci_ros.core.rotations import convert_quaternion_to_euler
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.pipeline.state import TrackingState
from drci_ros.recording.credentials import CredentialFilter
from drci_ros.replay.flight.events import EventKind, FlightEvent, parse_follow_event
from drci_ros.replay.flight.statuses import STATUS_TIMEOUT_SECONDS, StatusLog
from drci_ros.replay.flight.target_track import TargetTrack
from drci_ros.ros import topics
from drci_ros.ros.geolocation import parse_fix, parse_position_estimate
from drci_ros.ros.messages import (
    convert_stamp_to_nanoseconds,
    parse_detection_score,
    parse_key_values,
    parse_rotation,
)

# A channel is one sequence of states on the report's timeline.
FOLLOW_CHANNEL = "Follow"
MODE_CHANNEL = "Mode"
VEHICLE_CHANNEL = "Vehicle"

NODE_NAME_PREFIX = "drci_"
TRACKER_SOURCE = "tracker"
FOLLOW_SOURCE = "follow"
VEHICLE_SOURCE = "vehicle"
# How the tracker's status reports a refused selection, which is its only record in 0.4.0.
REFUSAL_PREFIXES = ("ignored a box", "ignored a click")
# The tracker publishes its status just after the result that changed it.
STATUS_DELAY_SECONDS = 0.1


class ParameterSnapshot(NamedTuple):
    """A node's parameters, or the model's name and hash, from `elapsed_seconds` on."""

    elapsed_seconds: float
    values: dict[str, str]


class FlightTelemetry:
    """Accumulates messages, which must be added in log time order.

    Times are in seconds after `first_log_time`.

    Attributes:
        start_seconds: The time of the first message in the playback range.
        end_seconds: The time of the last message in it.
        last_seconds: The time of the last message that was read, which may be after the range.
        state_changes: The time and the new state of each transition, by channel.
        events: Those that one message states. Others are derived later.
        selection_sources: The time and the source of each accepted selection.
        parameter_snapshots: By node name.
        damaged_message_count: The number of messages that could not be deserialised.
        handlers: By topic.
    """

    def __init__(self, namespace: str, first_log_time: int = 0) -> None:
        self.first_log_time = first_log_time
        self.start_seconds = self.end_seconds = self.last_seconds = 0.0
        self.state_changes: dict[str, list[tuple[float, str]]] = defaultdict(list)
        self.events: list[FlightEvent] = []
        self.statuses = StatusLog()
        self.detections = DetectionIndex(f"{namespace}/{topics.TRACKER_DETECTIONS.name}")
        self.tracker_states = TrackerStateLog()
        self.selection_sources: list[tuple[float, str]] = []
        self.target_track = TargetTrack()
        self.parameter_snapshots: dict[str, list[ParameterSnapshot]] = defaultdict(list)
        self.damaged_message_count = 0
        self._log_time = 0
        # Interleaved times and values, by series name.
        self._time_series: dict[str, array[float]] = defaultdict(lambda: array("d"))
        self._tracker_reasons: list[tuple[float, str]] = []
        self._selection_result_keys: set[tuple[int, str]] = set()
        self._credential_filter = CredentialFilter()
        self.handlers: dict[topics.TopicSpec, Callable[[Any], object]] = {
            topics.TRACKER_DETECTIONS: self._handle_detections,
            topics.TRACKER_STATE: self._handle_tracker_state,
            topics.TRACKER_STATUS: self._handle_tracker_status,
            topics.TRACKER_SELECTION_RESULT: self._handle_selection_result,
            topics.FOLLOW_STATE: lambda message: self._set_state(FOLLOW_CHANNEL, message.data),
            topics.FOLLOW_EVENTS: self._handle_follow_event,
            topics.FOLLOW_CMD_VEL: self._handle_velocity_command,
            topics.GIMBAL_RATES: self._handle_gimbal_rates,
            topics.GIMBAL_EVENTS: self._handle_gimbal_event,
            topics.GIMBAL_EFFECTIVE_LIMITS: self._handle_gimbal_limits,
            topics.GIMBAL_ATTITUDE: partial(self._handle_attitude, "gimbal"),
            topics.VEHICLE_ATTITUDE: partial(self._handle_attitude, "vehicle"),
            topics.VEHICLE_POSITION: self._handle_vehicle_position,
            topics.VEHICLE_STATE: self._handle_vehicle_state,
            topics.TARGET_POSITION: self._handle_target_position,
            topics.TARGET_FIX: self._handle_target_fix,
            topics.DIAGNOSTICS: self._handle_diagnostics,
            topics.RECORDER_PARAMETERS: self._handle_parameters,
        }

    def get_elapsed_seconds(self, log_time: int) -> float:
        return (log_time - self.first_log_time) / NANOSECONDS_PER_SECOND

    def get_series(self, name: str) -> FloatArray:
        """Returns rows of (seconds, value). Angles are in degrees."""
        return np.reshape(self._time_series[name], (-1, 2))

    def get_tracker_reason(self, seconds: float) -> str:
        """Returns the reason in the tracker's status, or an empty string if there is none."""
        reasons = self._tracker_reasons
        count = bisect_right(reasons, seconds + STATUS_DELAY_SECONDS, key=lambda item: item[0])
        return reasons[count - 1][1] if count else ""

    def advance_time(self, log_time: int) -> None:
        """Sets the time of the message that a handler receives next."""
        seconds = self.get_elapsed_seconds(log_time)
        self.statuses.add_message_interval(self.last_seconds, seconds)
        self._log_time, self.last_seconds = log_time, seconds

    def finish(self) -> None:
        self.statuses.finish(self.last_seconds)
        for event in self.statuses.events:
            text = self._credential_filter.redact_event(NODE_NAME_PREFIX + event.source, event.text)
            if text.startswith(REFUSAL_PREFIXES) and not self._selection_result_keys:
                self._add_refusal(event.elapsed_seconds, text)
            else:
                self.events.append(event._replace(text=text))

    def _add_sample(self, series_name: str, value: float) -> None:
        self._time_series[series_name].extend((self.last_seconds, value))

    def _set_state(self, channel: str, state: str) -> bool:
        """Returns whether the state changed."""
        changes = self.state_changes[channel]
        if has_changed := not changes or changes[-1][1] != state:
            changes.append((self.last_seconds, state))
        return has_changed

    def _add_refusal(self, seconds: float, detail: str) -> None:
        reason = detail.partition(": ")[2] or detail
        kind, text = EventKind.SELECTION_REFUSED, f"Selection refused: {reason}"
        self.events.append(FlightEvent(seconds, kind, TRACKER_SOURCE, text, True, reason))

    def _handle_detections(self, message: Any) -> None:
        self.detections.add_message(self._log_time, message)
        score = parse_detection_score(message.detections[0]) if message.detections else math.nan
        self._add_sample("score", score)

    def _handle_tracker_state(self, message: Any) -> None:
        self.tracker_states.add_state(self._log_time, message.data)

    def _handle_tracker_status(self, message: Any) -> None:
        for status in message.status[:1]:
            reason = parse_key_values(status).get("reason", "")
            self._tracker_reasons.append((self.last_seconds, reason))

    def _handle_selection_result(self, message: Any) -> None:
        for status in message.status[:1]:
            # The publisher repeats its history whenever the recorder subscribes again.
            key = convert_stamp_to_nanoseconds(message.header.stamp), status.message
            if key in self._selection_result_keys:
                return
            self._selection_result_keys.add(key)
            values = parse_key_values(status)
            if values.get("accepted") == "true":
                self.selection_sources.append((self.last_seconds, values.get("source", "")))
            else:
                self._add_refusal(self.last_seconds, status.message)

    def _handle_follow_event(self, status: Any) -> None:
        event = parse_follow_event(self.last_seconds, status.message, is_warning=status.level > 0)
        self.events.append(event)

    def _handle_gimbal_event(self, status: Any) -> None:
        kind, text = EventKind.GIMBAL_LIMIT, status.message
        self.events.append(FlightEvent(self.last_seconds, kind, "gimbal", text, True, text))

    def _handle_gimbal_limits(self, message: Any) -> None:
        angles = dict(zip(message.name, message.position, strict=False))
        for name, angle in GimbalLimits.from_named_angles(angles)._asdict().items():
            # The plots show the tilt as a pitch, which is positive downwards.
            self._add_sample(name, math.degrees(-angle if name.endswith("tilt") else angle))

    def _handle_velocity_command(self, message: Any) -> None:
        self._add_sample("forward", message.twist.linear.x)
        self._add_sample("left", message.twist.linear.y)
        self._add_sample("up", message.twist.linear.z)
        self._add_sample("yaw rate", math.degrees(message.twist.angular.z))

    def _handle_gimbal_rates(self, message: Any) -> None:
        self._add_sample("pan rate", math.degrees(message.twist.angular.z))
        self._add_sample("tilt rate", math.degrees(message.twist.angular.y))

    def _handle_attitude(self, body_name: str, message: Any) -> None:
        if (rotation := parse_rotation(message.quaternion)) is not None:
            yaw, pitch, roll = convert_quaternion_to_euler(rotation)
            self._add_sample(f"{body_name} yaw", math.degrees(yaw))
            self._add_sample(f"{body_name} pitch", math.degrees(pitch))
            self._add_sample(f"{body_name} roll", math.degrees(roll))

    def _handle_vehicle_position(self, message: Any) -> None:
        self._add_sample("east", message.point.x)
        self._add_sample("north", message.point.y)
        self._add_sample("height", message.point.z)

    def _handle_target_position(self, message: Any) -> None:
        self.target_track.add_position(self.last_seconds, parse_position_estimate(message))

    def _handle_target_fix(self, message: Any) -> None:
        if fix := parse_fix(message):
            self.target_track.add_fix(self.last_seconds, fix)

    def _handle_vehicle_state(self, message: Any) -> None:
        for status in message.status[:1]:
            vehicle = VehicleState.from_key_values(parse_key_values(status))
            arming_state = "armed" if vehicle.armed else "disarmed"
            flight_phase = "airborne" if vehicle.is_flying else arming_state
            self.statuses.add_status(self.last_seconds, VEHICLE_SOURCE)
            has_new_mode = self._set_state(MODE_CHANNEL, vehicle.mode)
            if self._set_state(VEHICLE_CHANNEL, flight_phase) or has_new_mode:
                text = f"{vehicle.autopilot} in {vehicle.mode}, {flight_phase}"
                self.events.append(
                    FlightEvent(self.last_seconds, EventKind.VEHICLE_STATE, VEHICLE_SOURCE, text)
                )

    def _handle_diagnostics(self, message: Any) -> None:
        for status in message.status:
            node_name, values = posixpath.basename(status.name), parse_key_values(status)
            source = node_name.removeprefix(NODE_NAME_PREFIX)
            self._credential_filter.redact_values(NODE_NAME_PREFIX + source, values)
            # The tracking events have the losses.
            is_fault = status.level > 0 and status.message != TrackingState.LOST.value
            self.statuses.add_status(self.last_seconds, source, status.message if is_fault else "")
            if source == FOLLOW_SOURCE:
                with suppress(KeyError, ValueError):
                    self._add_sample("follow distance", float(values["distance"]))

    def _handle_parameters(self, message: Any) -> None:
        for status in message.status:
            snapshots = self.parameter_snapshots[status.name]
            values = self._credential_filter.redact_values(status.name, parse_key_values(status))
            if snapshots and status.name.startswith(NODE_NAME_PREFIX):
                self._add_parameter_changes(status.name, snapshots[-1].values, values)
            if not snapshots or snapshots[-1].values != values:
                snapshots.append(ParameterSnapshot(self.last_seconds, values))

    def _add_parameter_changes(
        self, node_name: str, old_values: dict[str, str], values: dict[str, str]
    ) -> None:
        kind, source = EventKind.PARAMETER_CHANGED, node_name.removeprefix(NODE_NAME_PREFIX)
        for name, value in values.items():
            if (old_value := old_values.get(name, value)) != value:
                text = f"{name} changed from {old_value} to {value}"
                self.events.append(FlightEvent(self.last_seconds, kind, source, text))


def read_telemetry(
    bag: BagReader, playback_range: PlaybackRange, first_log_time: int | None = None
) -> FlightTelemetry | None:
    """Returns None if drci_recorder did not write the bag. Raises BagError.

    Args:
        first_log_time: The origin of the elapsed times; by default, the first message's log time.
    """
    if (namespace := find_flight_namespace(bag)) is None:
        return None
    telemetry = FlightTelemetry(namespace, first_log_time or 0)
    handlers = {
        (posixpath.join(f"{namespace}/", spec.name), spec.message_type): handler
        for spec, handler in telemetry.handlers.items()
    }
    range_start, range_end = playback_range.start or -math.inf, playback_range.end or math.inf
    is_range_empty = True
    for record in bag.read_records({name for name, _ in handlers}):
        if first_log_time is None:
            first_log_time = telemetry.first_log_time = record.log_time
        telemetry.advance_time(record.log_time)
        seconds = telemetry.last_seconds
        if range_start <= seconds < range_end:
            if is_range_empty:
                telemetry.start_seconds, is_range_empty = seconds, False
            telemetry.end_seconds = seconds
        try:
            if handler := handlers.get((record.topic.name, record.topic.message_type)):
                handler(deserialise_record(record))
        except BagError:
            telemetry.damaged_message_count += 1
        # The margin gives the parameters, and the ends of the last timeouts.
        if seconds > range_end + 4 * STATUS_TIMEOUT_SECONDS:
            break
    telemetry.finish()
    return telemetry
