"""Publishes a manoeuvring aircraft's telemetry, for the locator's TF."""

from geometry_msgs.msg import TransformStamped
from std_msgs.msg import Header
from support.builders import vehicle_motion as motion
from tf2_msgs.msg import TFMessage
from vision_msgs.msg import Detection2DArray

from drci_ros.core.rotations import convert_euler_to_quaternion
from drci_ros.nodes.common.codecs import build_message
from drci_ros.nodes.common.endpoints import create_publisher
from drci_ros.ros import topics
from drci_ros.ros.samples import Sample, SampleHeader

CAMERA_FRAME_ID = "gimbal_optical"


class FakeVehicle:
    """`bearings` has the true bearing at each stamp, as a message that is not published."""

    def __init__(self, node, mount_tilt=None):
        self.bearings = []
        self._node, self._mount_tilt = node, mount_tilt
        self._publishers = {
            topic: create_publisher(node, topic)
            for topic in (topics.VEHICLE_POSITION, topics.VEHICLE_ATTITUDE, topics.GIMBAL_ATTITUDE)
        }
        node.create_timer(0.06, self._publish_telemetry)
        # The locator takes the camera's frame id from these.
        publisher = create_publisher(node, topics.TRACKER_DETECTIONS)
        message = Detection2DArray(header=Header(frame_id=CAMERA_FRAME_ID))
        node.create_timer(0.5, lambda: publisher.publish(message))

    def _publish_telemetry(self):
        header = SampleHeader(self._node.get_clock().now().nanoseconds, CAMERA_FRAME_ID)
        time = header.stamp / 1e9
        values = (
            motion.compute_position(time),
            convert_euler_to_quaternion(*motion.compute_vehicle_angles(time)),
            convert_euler_to_quaternion(*motion.compute_gimbal_angles(time)),
        )
        for (topic, publisher), value in zip(self._publishers.items(), values, strict=True):
            publisher.publish(build_message(topic.message_type, Sample(header, value)))
        bearing = motion.compute_bearing(time, self._mount_tilt)
        self.bearings.append(build_message(topics.VECTOR_TYPE, Sample(header, bearing)))


def build_tf_message(node, parent, child, position=(0.0, 0.0, 0.0), angles=()):
    message = TransformStamped(child_frame_id=child)
    message.header.stamp, message.header.frame_id = node.get_clock().now().to_msg(), parent
    translation, rotation = message.transform.translation, message.transform.rotation
    translation.x, translation.y, translation.z = map(float, position)
    rotation.w, rotation.x, rotation.y, rotation.z = convert_euler_to_quaternion(*angles)
    return TFMessage(transforms=[message])


def list_edges(messages):
    """Returns the set of (parent, child) in the TFMessages."""
    transforms = (transform for message in messages for transform in message.transforms)
    return {(transform.header.frame_id, transform.child_frame_id) for transform in transforms}
