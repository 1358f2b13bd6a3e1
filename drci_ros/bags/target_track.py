"""Estimates the target's track on the ground from a recorded flight, as drci_locator does live."""

import posixpath
from collections.abc import Iterator
from typing import Any, NamedTuple

from drci_ros.bags.reader import BagReader
from drci_ros.bags.recorded_settings import RecordedSettings
from drci_ros.bags.serialisation import deserialise_record
from drci_ros.bags.topics import find_flight_namespace
from drci_ros.control.estimates import TargetEstimate
from drci_ros.control.geolocation import TargetGeolocator
from drci_ros.control.line_of_sight import LineOfSightEstimator
from drci_ros.control.settings import LineOfSightSettings, LocatorSettings
from drci_ros.core.errors import BagError
from drci_ros.core.time import NANOSECONDS_PER_SECOND, ClockReading
from drci_ros.ros import topics
from drci_ros.ros.geolocation import parse_fix, parse_position_estimate
from drci_ros.ros.messages import (
    convert_stamp_to_nanoseconds,
    get_stamp_seconds,
    parse_camera_model,
    parse_detection_box,
    parse_rotation,
)

INPUT_TOPICS = (
    topics.TRACKER_DETECTIONS,
    topics.TRACKER_BEARING,
    topics.TRACKER_OPTICS,
    topics.GIMBAL_ATTITUDE,
    topics.VEHICLE_ATTITUDE,
    topics.VEHICLE_POSITION,
    topics.VEHICLE_FIX,
    topics.VEHICLE_GROUND,
    topics.RECORDER_PARAMETERS,
)


class TrackPoint(NamedTuple):
    """`log_time` and the image's `stamp` are in nanoseconds."""

    log_time: int
    stamp: int
    track_id: str
    estimate: TargetEstimate


def estimate_target_track(bag: BagReader) -> Iterator[TrackPoint]:
    """Uses the recorded detections and telemetry, and skips damaged messages. Raises BagError.

    A changed parameter applies from its recorded time. Yields nothing if drci_recorder did not
    write the bag.
    """
    if (namespace := find_flight_namespace(bag)) is None:
        return
    recorded = RecordedSettings(bag, f"{namespace}/{topics.RECORDER_PARAMETERS.name}")
    settings = recorded.get_settings(LocatorSettings)
    line_of_sight_settings = recorded.get_settings(LineOfSightSettings)
    geolocator = TargetGeolocator(
        settings, LineOfSightEstimator.from_settings(line_of_sight_settings, settings)
    )
    specs = {posixpath.join(f"{namespace}/", topic.name): topic for topic in INPUT_TOPICS}
    stamp, track_id = 0, ""
    for record in bag.read_records(specs):
        topic, seconds = specs[record.topic.name], record.log_time / NANOSECONDS_PER_SECOND
        if record.topic.message_type != topic.message_type:
            continue
        try:
            message = deserialise_record(record)
        except BagError:
            continue
        if topic is topics.RECORDER_PARAMETERS:
            recorded.add_message(message)
            geolocator.update_settings(recorded.get_settings(LocatorSettings))
            geolocator.line_of_sight.update_settings(recorded.get_settings(LineOfSightSettings))
            continue
        now = ClockReading(seconds, seconds)
        _add_message(geolocator, topic, message, now)
        if topic is topics.TRACKER_DETECTIONS and message.detections:
            stamp = convert_stamp_to_nanoseconds(message.header.stamp)
            track_id = message.detections[0].id
        is_tracker_output = topic is topics.TRACKER_DETECTIONS or topic is topics.TRACKER_BEARING
        if is_tracker_output and (estimate := geolocator.update_estimate(now)):
            yield TrackPoint(record.log_time, stamp, track_id, estimate)


def _add_message(
    geolocator: TargetGeolocator, topic: topics.TopicSpec, message: Any, now: ClockReading
) -> None:
    stamp, line_of_sight = get_stamp_seconds(message), geolocator.line_of_sight
    match topic:
        case topics.VEHICLE_ATTITUDE if rotation := parse_rotation(message.quaternion):
            line_of_sight.attitudes.add_vehicle_attitude(stamp, rotation, now)
        case topics.GIMBAL_ATTITUDE if rotation := parse_rotation(message.quaternion):
            line_of_sight.attitudes.add_gimbal_attitude(stamp, rotation, now)
        case topics.TRACKER_BEARING:
            vector = message.vector
            line_of_sight.add_bearing(stamp, (vector.x, vector.y, vector.z), now)
        case topics.TRACKER_DETECTIONS:
            detection = message.detections[0] if message.detections else None
            line_of_sight.add_tracking_result(stamp, detection and detection.id, now)
            if detection:
                geolocator.add_detection(stamp, parse_detection_box(detection), detection.id, now)
        case topics.TRACKER_OPTICS:
            geolocator.locator.set_camera_model(stamp, parse_camera_model(message), now)
        case topics.VEHICLE_POSITION:
            point = message.point
            geolocator.add_vehicle_position(stamp, (point.x, point.y, point.z), now)
        case topics.VEHICLE_FIX:
            geolocator.add_vehicle_fix(stamp, parse_fix(message), now)
        case topics.VEHICLE_GROUND:
            geolocator.locator.add_ground(stamp, parse_position_estimate(message), now)
