"""Proposes boxes to track: the click model's boxes at moving or salient points."""

from collections.abc import Sequence
from itertools import chain, zip_longest

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box, Point
from drci_ros.evaluation.metrics import compute_ious
from drci_ros.images.frame import ensure_frame
from drci_ros.inference.click_model import load_shipped_click_model
from drci_ros.tracking.clicks import estimate_box_at_point
from drci_ros.training.mining.sources import compute_reduced_size

POINTS_PER_MAP = 8
MAP_SIDE_PIXELS = 320
BLOB_SIGMAS_PIXELS = (2, 4, 8)
MOTION_SIGMA_PIXELS = 4
PEAK_SPACING_PIXELS = 20
MIN_FLOW_POINT_COUNT = 8

MIN_BOX_SIDE_PIXELS = 8
MAX_BOX_AREA_FRACTION = 0.2
MAX_BOX_ASPECT_RATIO = 5
MAX_DUPLICATE_IOU = 0.4


def propose_seed_boxes(images: Sequence[ImageArray]) -> list[Box]:
    """Returns distinct boxes in the first of `images`, which are consecutive BGR frames."""
    frame = ensure_frame(images[0])
    map_size = compute_reduced_size(frame, MAP_SIDE_PIXELS)
    first, second = (
        cv2.resize(image, map_size, interpolation=cv2.INTER_AREA) for image in images[:2]
    )
    peaks = map(_find_peaks, (_compute_motion_map(first, second), _compute_blob_map(first)))
    boxes: list[Box] = []
    for peak in filter(None, chain(*zip_longest(*peaks))):
        point = peak.scale_to_resolution(map_size, frame.size)
        box = estimate_box_at_point(load_shipped_click_model(), frame, point)
        ious = compute_ious(np.reshape(boxes, (-1, 4)), np.array([box]))
        if _has_trackable_size(box, frame.size) and not (ious > MAX_DUPLICATE_IOU).any():
            boxes.append(box)
    return boxes


def _has_trackable_size(box: Box, image_size: tuple[int, int]) -> bool:
    short_side, long_side = sorted(box[2:])
    return (
        short_side >= MIN_BOX_SIDE_PIXELS
        and long_side <= MAX_BOX_ASPECT_RATIO * short_side
        and box.w * box.h <= MAX_BOX_AREA_FRACTION * image_size[0] * image_size[1]
    )


def _compute_motion_map(first: ImageArray, second: ImageArray) -> FloatArray:
    """Returns the smoothed difference of two images, after compensating the camera's motion."""
    first, second = (cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in (first, second))
    points = cv2.goodFeaturesToTrack(first, maxCorners=200, qualityLevel=0.01, minDistance=8)
    if points is not None and len(points) >= MIN_FLOW_POINT_COUNT:
        moved_points = cv2.calcOpticalFlowPyrLK(first, second, points, points.copy())[0]
        matrix = cv2.estimateAffinePartial2D(moved_points, points, ransacReprojThreshold=1)[0]
        if matrix is not None:
            # Pixels without a source keep the value in `first`, so their difference is 0.
            second = cv2.warpAffine(
                second, matrix, first.shape[::-1], first.copy(), borderMode=cv2.BORDER_TRANSPARENT
            )
    return _blur_image(cv2.absdiff(first, second), MOTION_SIGMA_PIXELS)


def _compute_blob_map(image: ImageArray) -> FloatArray:
    """Returns the largest determinant of the Hessian over scales, which ignores straight edges."""
    responses = []
    for sigma in BLOB_SIGMAS_PIXELS:
        blurred = _blur_image(image, sigma)
        xx, yy, xy = (
            cv2.Sobel(blurred, cv2.CV_32F, *orders) for orders in ((2, 0), (0, 2), (1, 1))
        )
        responses.append(sigma**4 * (xx * yy - xy * xy).sum(axis=2))
    return np.asarray(np.max(responses, axis=0))


def _blur_image(image: ImageArray, sigma: float) -> FloatArray:
    return cv2.GaussianBlur(image.astype(np.float32), (0, 0), sigma)


def _find_peaks(response: FloatArray) -> list[Point]:
    """Returns the highest positive peaks, by non-maximum suppression. Modifies `response`."""
    peaks = []
    for _ in range(POINTS_PER_MAP):
        _, maximum, _, (x, y) = cv2.minMaxLoc(response)
        if maximum <= 0:
            break
        peaks.append(Point(x + 0.5, y + 0.5))
        cv2.circle(response, (x, y), PEAK_SPACING_PIXELS, (0,), cv2.FILLED)
    return peaks
