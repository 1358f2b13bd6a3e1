"""The name, message type and quality of service (QoS) of every topic.

Names are relative to the nodes' namespace unless they start with a slash.
"""

import posixpath
from dataclasses import dataclass, replace

CAMERA_INFO_TYPE = "sensor_msgs/msg/CameraInfo"
CLOCK_TYPE = "rosgraph_msgs/msg/Clock"
COMPRESSED_IMAGE_TYPE = "sensor_msgs/msg/CompressedImage"
COMPRESSED_VIDEO_TYPE = "foxglove_msgs/msg/CompressedVideo"
DETECTION_TYPE = "vision_msgs/msg/Detection2D"
DETECTION_ARRAY_TYPE = "vision_msgs/msg/Detection2DArray"
DIAGNOSTIC_ARRAY_TYPE = "diagnostic_msgs/msg/DiagnosticArray"
DIAGNOSTIC_STATUS_TYPE = "diagnostic_msgs/msg/DiagnosticStatus"
FFMPEG_PACKET_TYPE = "ffmpeg_image_transport_msgs/msg/FFMPEGPacket"
FLOAT_TYPE = "std_msgs/msg/Float64"
IMAGE_TYPE = "sensor_msgs/msg/Image"
JOINT_STATE_TYPE = "sensor_msgs/msg/JointState"
JOY_TYPE = "sensor_msgs/msg/Joy"
NAV_SAT_FIX_TYPE = "sensor_msgs/msg/NavSatFix"
PARAMETER_EVENT_TYPE = "rcl_interfaces/msg/ParameterEvent"
POINT_TYPE = "geometry_msgs/msg/PointStamped"
POSE_ESTIMATE_TYPE = "geometry_msgs/msg/PoseWithCovarianceStamped"
QUATERNION_TYPE = "geometry_msgs/msg/QuaternionStamped"
STRING_TYPE = "std_msgs/msg/String"
TRANSFORMS_TYPE = "tf2_msgs/msg/TFMessage"
TWIST_ESTIMATE_TYPE = "geometry_msgs/msg/TwistWithCovarianceStamped"
TWIST_TYPE = "geometry_msgs/msg/TwistStamped"
VECTOR_TYPE = "geometry_msgs/msg/Vector3Stamped"

# Every type that can carry a camera's images.
IMAGE_MESSAGE_TYPES = (IMAGE_TYPE, COMPRESSED_IMAGE_TYPE, FFMPEG_PACKET_TYPE, COMPRESSED_VIDEO_TYPE)
# The last part of the name of a camera's sub-topic -> its type.
TRANSPORT_TYPES = {
    "compressed": COMPRESSED_IMAGE_TYPE,
    "video": COMPRESSED_IMAGE_TYPE,
    "ffmpeg": FFMPEG_PACKET_TYPE,
    "foxglove": COMPRESSED_VIDEO_TYPE,
}


def get_base_topic(image_topic: str) -> str:
    """Removes a transport's suffix, if `image_topic` has one."""
    parent, _, transport = image_topic.rpartition("/")
    # A name such as `/drone/video` is a base topic itself, unlike `/drone/image_raw/video`.
    is_base_topic = transport == "video" and "image" not in parent.rpartition("/")[2]
    return parent if parent and transport in TRANSPORT_TYPES and not is_base_topic else image_topic


@dataclass(frozen=True)
class QosSpec:
    """A keep-last QoS profile. `is_latched` means transient-local durability."""

    depth: int
    is_reliable: bool = True
    is_latched: bool = False


OUTPUT_QOS = QosSpec(depth=5)
DEFAULT_QOS = QosSpec(depth=10)
EVENT_QOS = QosSpec(depth=50)
LATCHED_QOS = QosSpec(depth=1, is_latched=True)
# A best-effort subscription matches both reliable and best-effort publishers.
BEST_EFFORT_QOS = QosSpec(depth=10, is_reliable=False)
# No queue, because it would delay a stop command behind older commands.
BEST_EFFORT_LATEST_QOS = QosSpec(depth=1, is_reliable=False)
RELIABLE_LATEST_QOS = QosSpec(depth=1)


@dataclass(frozen=True)
class TopicSpec:
    """A topic, with the QoS that its publishers and subscribers use by default."""

    name: str
    message_type: str
    publisher_qos: QosSpec
    subscriber_qos: QosSpec = BEST_EFFORT_QOS

    @property
    def is_latched(self) -> bool:
        """Whether the last message stays valid until the next. Each bag file repeats it."""
        # A deeper transient-local queue holds events, which must be recorded only once.
        return self.publisher_qos.is_latched and self.publisher_qos.depth == 1

    @property
    def is_reliable(self) -> bool:
        """Whether subscribers need every message, because no later one replaces a lost one."""
        return self.subscriber_qos.is_reliable

    def with_name(self, name: str) -> "TopicSpec":
        return replace(self, name=name)

    def to_private(self) -> "TopicSpec":
        """Converts `NODE/TOPIC` to `~/TOPIC`, so that renaming the node renames its topics."""
        return self.with_name(f"~/{self.name.partition('/')[2]}")


# Camera. ImageSubscriber adapts its reliability to the publisher's.
IMAGE = TopicSpec("image", IMAGE_TYPE, QosSpec(depth=2), BEST_EFFORT_LATEST_QOS)
COMPRESSED_IMAGE = replace(IMAGE, name="image/compressed", message_type=COMPRESSED_IMAGE_TYPE)
# A live stream's own H.264 or H.265 packets. The queue is deep because frames depend on each other.
VIDEO = TopicSpec("image/video", COMPRESSED_IMAGE_TYPE, QosSpec(depth=100), QosSpec(depth=100))
CAMERA_INFO = TopicSpec("camera_info", CAMERA_INFO_TYPE, QosSpec(depth=100))
# x and y are the horizontal and vertical angles in radians; y is 0 if unknown. The stamp is that of
# an image with this field of view.
CAMERA_FIELD_OF_VIEW = TopicSpec("camera_field_of_view", VECTOR_TYPE, DEFAULT_QOS)

# Tracker
TRACKER_INIT_BOX = TopicSpec("drci_tracker/init_box", DETECTION_TYPE, DEFAULT_QOS, EVENT_QOS)
TRACKER_INIT_POINT = TopicSpec("drci_tracker/init_point", POINT_TYPE, DEFAULT_QOS, EVENT_QOS)
TRACKER_CANDIDATES = TopicSpec("drci_tracker/candidates", DETECTION_ARRAY_TYPE, DEFAULT_QOS)
TRACKER_DETECTION = TopicSpec("drci_tracker/detection", DETECTION_TYPE, OUTPUT_QOS)
TRACKER_DETECTIONS = TopicSpec("drci_tracker/detections", DETECTION_ARRAY_TYPE, OUTPUT_QOS)
TRACKER_BEARING = TopicSpec("drci_tracker/bearing", VECTOR_TYPE, OUTPUT_QOS)
TRACKER_OPTICS = TopicSpec("drci_tracker/optics", CAMERA_INFO_TYPE, LATCHED_QOS, LATCHED_QOS)
TRACKER_STATE = TopicSpec("drci_tracker/state", STRING_TYPE, LATCHED_QOS, LATCHED_QOS)
TRACKER_HISTORY_SECONDS = TopicSpec(
    "drci_tracker/history_seconds", FLOAT_TYPE, LATCHED_QOS, LATCHED_QOS
)
TRACKER_STATUS = TopicSpec("drci_tracker/status", DIAGNOSTIC_ARRAY_TYPE, DEFAULT_QOS)
# Transient-local, so that a sender receives its result even if it is discovered after its request.
TRACKER_SELECTION_RESULT = TopicSpec(
    "drci_tracker/selection_result",
    DIAGNOSTIC_ARRAY_TYPE,
    replace(EVENT_QOS, is_latched=True),
    EVENT_QOS,
)
TRACKER_DEBUG_IMAGE = TopicSpec("drci_tracker/debug_image", IMAGE_TYPE, RELIABLE_LATEST_QOS)
TRACKER_COMPRESSED_DEBUG_IMAGE = TopicSpec(
    f"{TRACKER_DEBUG_IMAGE.name}/compressed", COMPRESSED_IMAGE_TYPE, RELIABLE_LATEST_QOS
)
TRACKER_STOP_SERVICE = "drci_tracker/stop"

# Gimbal
GIMBAL_ATTITUDE = TopicSpec("gimbal_attitude", QUATERNION_TYPE, DEFAULT_QOS)
# `name` has the fields of GimbalLimits, and `position` their values.
GIMBAL_LIMITS = TopicSpec("gimbal_limits", JOINT_STATE_TYPE, LATCHED_QOS, LATCHED_QOS)
# The same, intersected with the gimbal node's parameters.
GIMBAL_EFFECTIVE_LIMITS = GIMBAL_LIMITS.with_name("drci_gimbal/limits")
GIMBAL_EVENTS = TopicSpec("drci_gimbal/events", DIAGNOSTIC_STATUS_TYPE, EVENT_QOS, EVENT_QOS)
GIMBAL_RATES = TopicSpec("drci_gimbal/rates", TWIST_TYPE, OUTPUT_QOS)

# Vehicle telemetry
VEHICLE_ATTITUDE = TopicSpec("vehicle_attitude", QUATERNION_TYPE, DEFAULT_QOS)
VEHICLE_POSITION = TopicSpec("vehicle_position", POINT_TYPE, DEFAULT_QOS)
VEHICLE_STATE = TopicSpec("vehicle_state", DIAGNOSTIC_ARRAY_TYPE, DEFAULT_QOS)
VEHICLE_RC = TopicSpec("vehicle_rc", JOY_TYPE, DEFAULT_QOS)
VEHICLE_FIX = TopicSpec("vehicle_fix", NAV_SAT_FIX_TYPE, DEFAULT_QOS)
# The point on the ground below the vehicle.
VEHICLE_GROUND = TopicSpec("vehicle_ground", POSE_ESTIMATE_TYPE, DEFAULT_QOS)

# TF. The publishers have tf2_ros's QoS.
TF = TopicSpec("/tf", TRANSFORMS_TYPE, QosSpec(depth=100), QosSpec(depth=100, is_reliable=False))
TF_STATIC = TopicSpec(
    "/tf_static", TRANSFORMS_TYPE, LATCHED_QOS, QosSpec(depth=100, is_latched=True)
)
MAP_FRAME_ID = "map"
# East and north of the origin of the autopilot's estimator, and above home.
LOCAL_FRAME_ID = "enu"
BODY_FRAME_ID = "base_link"
# At the body's origin, with its heading and without its tilt.
LEVEL_FRAME_ID = "level_heading"

# Geolocation
TARGET_POSITION = TopicSpec("target_position", POSE_ESTIMATE_TYPE, DEFAULT_QOS)
TARGET_VELOCITY = TopicSpec("target_velocity", TWIST_ESTIMATE_TYPE, DEFAULT_QOS)
TARGET_FIX = TopicSpec("target_fix", NAV_SAT_FIX_TYPE, DEFAULT_QOS)

# Follow-me
FOLLOW_CMD_VEL = TopicSpec("drci_follow/cmd_vel", TWIST_TYPE, OUTPUT_QOS, BEST_EFFORT_LATEST_QOS)
FOLLOW_STATE = TopicSpec("drci_follow/state", STRING_TYPE, LATCHED_QOS, LATCHED_QOS)
FOLLOW_EVENTS = TopicSpec("drci_follow/events", DIAGNOSTIC_STATUS_TYPE, EVENT_QOS, EVENT_QOS)

CLOCK = TopicSpec("/clock", CLOCK_TYPE, DEFAULT_QOS)
# The subscriber's queue is deep because all nodes share the topic and may publish at once.
DIAGNOSTICS = TopicSpec(
    "/diagnostics", DIAGNOSTIC_ARRAY_TYPE, DEFAULT_QOS, QosSpec(depth=100, is_reliable=False)
)

PARAMETER_EVENTS = TopicSpec("/parameter_events", PARAMETER_EVENT_TYPE, EVENT_QOS, EVENT_QOS)
# Passes a change of a shared setting to the nodes of other processes.
SHARED_PARAMETERS = PARAMETER_EVENTS.with_name("drci_shared_parameters")

# Internal to `drci demo`: each node publishes its name when it has discovered its peers.
DEMO_READY_NODES = TopicSpec(
    "drci_demo/ready_nodes", STRING_TYPE, LATCHED_QOS, QosSpec(depth=10, is_latched=True)
)

# Exists only in bags. It has one status for each node, whose values are that node's parameters,
# and one named MODEL_STATUS_NAME, which identifies the tracker's model.
RECORDER_PARAMETERS = TopicSpec("drci_recorder/parameters", DIAGNOSTIC_ARRAY_TYPE, LATCHED_QOS)
MODEL_STATUS_NAME = "model"

SELECTION_TOPICS = {topic.name: topic for topic in (TRACKER_INIT_BOX, TRACKER_INIT_POINT)}
# The topics that the recorder stores unmodified, by name.
RECORDED_TOPICS = SELECTION_TOPICS | {
    topic.name: topic
    for topic in (
        CAMERA_FIELD_OF_VIEW,
        TRACKER_DETECTIONS,
        TRACKER_BEARING,
        TRACKER_OPTICS,
        TRACKER_STATE,
        TRACKER_STATUS,
        TRACKER_CANDIDATES,
        TRACKER_SELECTION_RESULT,
        GIMBAL_ATTITUDE,
        GIMBAL_EFFECTIVE_LIMITS,
        GIMBAL_EVENTS,
        GIMBAL_RATES,
        VEHICLE_ATTITUDE,
        VEHICLE_POSITION,
        VEHICLE_STATE,
        VEHICLE_RC,
        VEHICLE_FIX,
        VEHICLE_GROUND,
        TARGET_POSITION,
        TARGET_VELOCITY,
        TARGET_FIX,
        FOLLOW_CMD_VEL,
        FOLLOW_STATE,
        FOLLOW_EVENTS,
    )
}


def get_camera_info_topic(image_topic: str) -> str:
    """Returns the `camera_info` topic next to `image_topic`, where camera drivers publish it."""
    return posixpath.join(posixpath.dirname(get_base_topic(image_topic)), "camera_info")


def get_target_frame_id(namespace: str) -> str:
    """Each namespace has its own target."""
    return posixpath.join(namespace, "target").lstrip("/")


def is_rectified(image_topic: str) -> bool:
    """Uses image_pipeline's naming convention."""
    return "/image_rect" in image_topic
