"""Bags with a zoom step, and with either kind of message that reports it."""

import math

import cv2
import numpy as np
from support.builders import bags

from drci_ros.bags.serialisation import build_header, build_message
from drci_ros.core.boxes import Box
from drci_ros.ros.topics import CAMERA_INFO_TYPE, VECTOR_TYPE

# A step that the tracker cannot follow by itself.
MAGNIFICATIONS = [1] * 5 + [3] * 3


def build_info_entry(header, magnification):
    k = np.array([500.0 * magnification, 0, 319.5, 0, 500 * magnification, 239.5, 0, 0, 1])
    roi = build_message("sensor_msgs/msg/RegionOfInterest", 0, 0, 0, 0, False)
    fields = 480, 640, "plumb_bob", np.zeros(5), k, np.zeros(9), np.zeros(12), 0, 0, roi
    return "/cam/camera_info", 20 * 10**6, build_message(CAMERA_INFO_TYPE, header, *fields)


def build_report_entry(header, magnification):
    vector = build_message("geometry_msgs/msg/Vector3", 2 * math.atan(0.64 / magnification), 0, 0)
    return "/camera_field_of_view", 0, build_message(VECTOR_TYPE, header, vector)


def write_zoom_bag(path, scene, scene_images, build_entry, reported=MAGNIFICATIONS):
    """`reported` has the magnification in each frame's message."""
    images, entries = [], []
    for index, magnification in enumerate(MAGNIFICATIONS):
        shift = np.subtract((300, 230), scene.get_target_box(index).centre) - (320, 240)
        matrix = np.column_stack([magnification * np.eye(2), magnification * shift + (320, 240)])
        images.append(cv2.warpAffine(scene_images[index], matrix, (640, 480)))
        stamp = bags.get_frame_stamp(index)
        topic, log_delay, message = build_entry(build_header(stamp, ""), reported[index])
        entries.append((topic, stamp + log_delay, message))
    box = Box.from_centre(300, 230, *scene.get_target_box(0)[2:])
    entries = bags.sort_entries([*entries, *bags.build_clip_entries(images, box)])
    return bags.write_ros2_bag(path, entries)
