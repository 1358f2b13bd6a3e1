"""Builds recorded flights without ROS, and reads them back with third-party readers.

An entry is a tuple of a topic name, a log time in nanoseconds and a message.
"""

import math

import numpy as np
from mcap.reader import make_reader
from rosbags.highlevel import AnyReader
from support.builders import bags

from drci_ros.bags.serialisation import build_header, build_message, serialise_message
from drci_ros.bags.storage.base import BagRecord, BagTopic
from drci_ros.recording.packet_records import PacketRecordBuilder
from drci_ros.recording.rolling_bag import RollingBag
from drci_ros.ros import topics
from drci_ros.ros.images import parse_video_packet

LATCHED_TOPICS = {
    BagTopic(f"/drone/{topic.name}", topic.message_type)
    for topic in (*topics.RECORDED_TOPICS.values(), topics.RECORDER_PARAMETERS)
    if topic.is_latched
}
VIDEO_TOPIC = "/cam/compressed"
EMPTY_HEADER = build_header(0, "")


def build_entry(elapsed_seconds, topic_name, message):
    """`elapsed_seconds` is relative to the log time of frame 0 in `support.builders.bags`."""
    topic = topic_name if topic_name.startswith("/") else f"/drone/{topic_name}"
    first_log_time = bags.get_frame_stamp(0) + bags.RECEIVE_DELAY_NANOSECONDS
    return topic, first_log_time + round(elapsed_seconds * 10**9), message


def build_video_entry(index, size_bytes=10_000):
    """Builds a 10 Hz CompressedImage with dummy data. Its stamp in nanoseconds equals `index`."""
    data = np.full(size_bytes, index % 255 + 1, np.uint8)
    message = build_message(topics.COMPRESSED_IMAGE_TYPE, build_header(index, ""), "jpeg", data)
    return build_entry(index / 10, VIDEO_TOPIC, message)


def build_status(name="", message="", level=0, **values):
    pairs = [build_message("diagnostic_msgs/msg/KeyValue", *pair) for pair in values.items()]
    return build_message(topics.DIAGNOSTIC_STATUS_TYPE, level, name, message, "", pairs)


def build_diagnostic_array(*statuses):
    return build_message(topics.DIAGNOSTIC_ARRAY_TYPE, EMPTY_HEADER, list(statuses))


def build_parameters_entry(elapsed_seconds=0, **parameters_by_node):
    statuses = [build_status(name, **values) for name, values in parameters_by_node.items()]
    message = build_diagnostic_array(*statuses)
    return build_entry(elapsed_seconds, topics.RECORDER_PARAMETERS.name, message)


def build_state_entry(elapsed_seconds, node, state):
    message = build_message(topics.STRING_TYPE, state)
    return build_entry(elapsed_seconds, f"drci_{node}/state", message)


def build_follow_event_entry(elapsed_seconds, text, level=0):
    message = build_status("drci_follow", text, level)
    return build_entry(elapsed_seconds, "drci_follow/events", message)


def build_status_entry(elapsed_seconds, node_name, message="", level=0, **values):
    status = build_status(f"drone/{node_name}", message, level, **values)
    return build_entry(elapsed_seconds, "/diagnostics", build_diagnostic_array(status))


def build_selection_result_entry(elapsed_seconds, result):
    status = build_status("drone/drci_tracker", result.detail, **result.to_key_values())
    header = build_header(round(elapsed_seconds * 10**9), "")
    message = build_message(topics.DIAGNOSTIC_ARRAY_TYPE, header, [status])
    return build_entry(elapsed_seconds, topics.TRACKER_SELECTION_RESULT.name, message)


def build_target_position_entry(elapsed_seconds, east, north):
    position = build_message("geometry_msgs/msg/Point", float(east), float(north), 0.0)
    orientation = build_message("geometry_msgs/msg/Quaternion", 0.0, 0.0, 0.0, 1.0)
    pose = build_message("geometry_msgs/msg/Pose", position, orientation)
    estimate = build_message("geometry_msgs/msg/PoseWithCovariance", pose, np.eye(6).ravel())
    message = build_message(topics.POSE_ESTIMATE_TYPE, EMPTY_HEADER, estimate)
    return build_entry(elapsed_seconds, topics.TARGET_POSITION.name, message)


def build_target_fix_entry(elapsed_seconds, latitude, longitude):
    """The standard deviation is 2 m on each axis."""
    status = build_message("sensor_msgs/msg/NavSatStatus", 0, 1)
    fields = status, latitude, longitude, math.nan, 4 * np.eye(3).ravel(), 1
    message = build_message(topics.NAV_SAT_FIX_TYPE, EMPTY_HEADER, *fields)
    return build_entry(elapsed_seconds, topics.TARGET_FIX.name, message)


def build_mode_entry(elapsed_seconds, mode):
    status = build_status(autopilot="px4", mode=mode, armed="true", airborne="true")
    return build_entry(elapsed_seconds, "vehicle_state", build_diagnostic_array(status))


def build_twist_entry(elapsed_seconds, topic, linear=(0, 0, 0), angular=(0, 0, 0)):
    vectors = [
        build_message("geometry_msgs/msg/Vector3", *map(float, components))
        for components in (linear, angular)
    ]
    twist = build_message("geometry_msgs/msg/Twist", *vectors)
    message = build_message(topics.TWIST_TYPE, EMPTY_HEADER, twist)
    return build_entry(elapsed_seconds, topic, message)


def build_attitude_entry(elapsed_seconds, body, axis, degrees):
    half_angle = math.radians(degrees) / 2
    vector = [math.sin(half_angle) * (name == axis) for name in "xyz"]
    quaternion = build_message("geometry_msgs/msg/Quaternion", *vector, math.cos(half_angle))
    message = build_message(topics.QUATERNION_TYPE, EMPTY_HEADER, quaternion)
    return build_entry(elapsed_seconds, f"{body}_attitude", message)


def build_height_entry(elapsed_seconds, metres):
    position = build_message("geometry_msgs/msg/Point", 0.0, 0.0, float(metres))
    message = build_message(topics.POINT_TYPE, EMPTY_HEADER, position)
    return build_entry(elapsed_seconds, "vehicle_position", message)


def build_records(entries):
    """Returns a PacketRecord for each video packet, and a BagRecord for each other entry."""
    records, packet_builder = [], PacketRecordBuilder()
    for topic, log_time, message in bags.sort_entries(entries):
        message_type = message.__msgtype__
        record = BagRecord(
            BagTopic(topic, message_type), log_time, bytes(serialise_message(message))
        )
        if message_type in topics.IMAGE_MESSAGE_TYPES and (packet := parse_video_packet(message)):
            record = packet_builder.build_record(record, message, packet)
        records.append(record)
    return records


def build_video_records(indices, size_bytes=10_000):
    return build_records(build_video_entry(index, size_bytes) for index in indices)


def write_flight(parent_directory, entries, max_bytes=10**9, batch_size=10**6, *, close=True):
    """Returns the new bag's directory. Each write contains `batch_size` records."""
    bag = RollingBag(parent_directory, max_bytes, 0, LATCHED_TOPICS)
    records = build_records(entries)
    for start in range(0, len(records), batch_size):
        bag.write_records(records[start : start + batch_size])
    if close:
        bag.close()
    return bag.directory


def read_with_rosbags(path):
    """Returns every entry, deserialised with the message definitions that the bag stores."""
    with AnyReader([path]) as reader:
        return [
            (connection.topic, log_time, reader.deserialize(data, connection.msgtype))
            for connection, log_time, data in reader.messages()
        ]


def count_messages_with_mcap(directory):
    """Reads by the index, as Foxglove and rosbag2 do, and checks each file's statistics."""
    total_count = 0
    for path in directory.glob("*.mcap"):
        with path.open("rb") as file:
            reader = make_reader(file, validate_crcs=True)
            message_count = len(list(reader.iter_messages()))
            assert reader.get_summary().statistics.message_count == message_count
            total_count += message_count
    return total_count
