"""Publishes real video packets to a tracker node, in any of the four message types."""

import array

from rclpy.time import Time
from std_msgs.msg import Header
from support.builders.ros_messages import build_header, parse_bounding_box
from support.builders.video_packets import encode_packets
from support.harnesses.tracking import compute_iou

from drci_ros.ros.messages import convert_stamp_to_nanoseconds


def encode_stamped_packets(images, codec="h264", **options):
    """Frame N has the stamp of `build_header(N)`."""
    stamps = [convert_stamp_to_nanoseconds(build_header(i).stamp) for i in range(len(images))]
    return encode_packets(images, codec, stamps=stamps, **options)


def build_video_message(message_class, packet, codec_name=None):
    stamp, frame_id = Time(nanoseconds=packet.stamp).to_msg(), build_header(0).frame_id
    message = message_class(data=array.array("B", packet.data))
    if hasattr(message, "header"):
        message.header = Header(stamp=stamp, frame_id=frame_id)
    else:
        message.timestamp, message.frame_id = stamp, frame_id
    codec_field = "format" if hasattr(message, "format") else "encoding"
    setattr(message, codec_field, codec_name or packet.codec)
    return message


def wait_for_frame(harness, index):
    """Returns the tracker's detections for frame `index`."""
    results = harness.received["detections"]
    harness.wait_until(lambda: results and results[-1].header == build_header(index))
    return results[-1].detections


def assert_video_is_tracked(harness, camera, scene, packets, codec_name=None):
    """Publishes one packet at a time, and selects the target on the first frame."""
    for index, packet in enumerate(packets):
        camera.publish(build_video_message(camera.msg_type, packet, codec_name))
        detections = wait_for_frame(harness, index)
        if index == 0:
            harness.select_box(scene.get_target_box(0))
            harness.wait_until(lambda: harness.received["detection"])
    box = parse_bounding_box(detections[0])
    assert compute_iou(box, scene.get_target_box(len(packets) - 1)) > 0.6
    assert "ignored an image" not in harness.log
