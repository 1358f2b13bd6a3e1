"""Runs the library tracker on a list of images, and compares boxes."""

import numpy as np

from drci_ros import Tracker
from drci_ros.evaluation.metrics import compute_ious


def compute_iou(first, second):
    return compute_ious(np.array([first], float), np.array([second], float))[0]


def track_images(images, box, **options):
    """Returns one result per image. `options` are passed to `Tracker`."""
    tracker = Tracker(**options)
    return [tracker.init(images[0], box), *map(tracker.update, images[1:])]


def track_images_from_click(images, point):
    tracker = Tracker()
    return [tracker.init_point(images[0], point), *map(tracker.update, images[1:])]
