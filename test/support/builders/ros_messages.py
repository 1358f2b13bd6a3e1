"""Builds and parses the rclpy messages that the node tests exchange."""

import array

from rclpy.time import Time
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header
from support.builders.encodings import encode_image


def build_header(frame_index):
    stamp = Time(nanoseconds=10**11 + frame_index * 10**9 // 30).to_msg()
    return Header(stamp=stamp, frame_id="gimbal_optical")


def build_image(image, frame_index, encoding="bgr8", **layout):
    return Image(header=build_header(frame_index), **vars(encode_image(image, encoding, **layout)))


def build_compressed_image(data, frame_index, image_format="jpeg"):
    return CompressedImage(
        header=build_header(frame_index), format=image_format, data=array.array("B", bytes(data))
    )


def parse_bounding_box(detection):
    centre, w, h = detection.bbox.center.position, detection.bbox.size_x, detection.bbox.size_y
    return centre.x - w / 2, centre.y - h / 2, w, h
