"""Publishes a yaw rate towards the target on cmd_vel. It is zero without a fresh detection."""

import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from geometry_msgs.msg import TwistStamped
from sensor_msgs.msg import CameraInfo
from vision_msgs.msg import Detection2DArray


def publish_command(max_yaw_rate: float = 0.5, timeout_seconds: float = 0.3) -> None:
    command, now = TwistStamped(), node.get_clock().now()
    command.header.stamp, command.header.frame_id = now.to_msg(), "level_heading"
    result, width = latest[Detection2DArray], latest[CameraInfo].width
    age_seconds = abs((now - rclpy.time.Time.from_msg(result.header.stamp)).nanoseconds) / 1e9
    is_ok = all(status.level == status.OK for status in latest[DiagnosticArray].status)
    if is_ok and width and result.detections and age_seconds < timeout_seconds:
        offset = 1 - 2 * result.detections[0].bbox.center.position.x / width  # 1 at the left edge.
        command.twist.angular.z = max_yaw_rate * max(-1.0, min(offset, 1.0))
    publisher.publish(command)


rclpy.init()
node = rclpy.create_node("turn_to_target")
latest = {cls: cls() for cls in (CameraInfo, Detection2DArray, DiagnosticArray)}
latched = rclpy.qos.QoSProfile(depth=1, durability=rclpy.qos.DurabilityPolicy.TRANSIENT_LOCAL)
for cls, key, qos in zip(latest, ("optics", "detections", "status"), (latched, 1, 1), strict=True):
    node.create_subscription(cls, f"drci_tracker/{key}", lambda m: latest.update({type(m): m}), qos)
publisher = node.create_publisher(TwistStamped, "cmd_vel", 1)
node.create_timer(0.05, publish_command)  # A timer still runs when the detections have stopped.
rclpy.spin(node)
