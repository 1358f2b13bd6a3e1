"""Estimates the bounding box of the object at a clicked point, from crops at several scales."""

import math

import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box, Point, clip_box_to_image
from drci_ros.images.frame import Frame, Uint8Frame
from drci_ros.inference.click_model import CLICK_CROP_SIDE, ClickModel
from drci_ros.tracking.crops import extract_crop

# Scale pyramid. A crop's span is its side in image pixels.
CROP_CONTEXT_FACTOR = 2.0  # The ideal span, as a multiple of the object's size.
MIN_CROP_SPAN_PIXELS = 16
MAX_CROP_SPAN_FACTOR = 1.5  # A multiple of the image's shorter side.
SCALES_PER_OCTAVE = 2
MAX_SCALE_COUNT = 16

# Box voting.
QUALITY_WEIGHT_EXPONENT = 4  # A higher value gives the best crops more weight.
MIN_INLIER_IOU = 0.5


def estimate_box_at_point(model: ClickModel, frame: Frame, point: Point) -> Box:
    """Returns a box that contains `point`, clipped to the image. `point` must be in the image."""
    spans = _compute_crop_spans(frame.size)
    # All scales read the same pixels, so convert a lazy frame only once.
    converted_frame = Uint8Frame(frame.read_region(0, 0, *frame.size), frame.channel_order)
    crops = extract_click_crops(converted_frame, point, spans)
    mirrored_crops = crops[:, :, ::-1]
    qualities, distances = model.predict_edge_distances(np.concatenate([crops, mirrored_crops]))
    # Left and right are swapped in the mirrored crops.
    distances[len(spans) :] = distances[len(spans) :, [2, 1, 0, 3]]
    consensus = _compute_consensus(distances * np.tile(spans, 2)[:, None], qualities.astype(float))
    left, top, right, bottom = np.maximum(consensus, 1).tolist()
    box = Box(point.x - left, point.y - top, left + right, top + bottom)
    return clip_box_to_image(box, frame.size)


def extract_click_crops(frame: Frame, point: Point, spans: FloatArray) -> ImageArray:
    """Returns one RGB crop centred on `point` for each side length in `spans`, in image pixels."""
    side = CLICK_CROP_SIDE
    return np.stack([extract_crop(frame, point, span / side, side)[..., 2::-1] for span in spans])


def _compute_crop_spans(image_size: tuple[int, int]) -> FloatArray:
    max_span = max(MAX_CROP_SPAN_FACTOR * min(image_size), MIN_CROP_SPAN_PIXELS)
    scale_count = 1 + round(SCALES_PER_OCTAVE * math.log2(max_span / MIN_CROP_SPAN_PIXELS))
    return np.geomspace(MIN_CROP_SPAN_PIXELS, max_span, min(scale_count, MAX_SCALE_COUNT))


def _compute_consensus(edge_distances: FloatArray, qualities: FloatArray) -> FloatArray:
    """Selects the box with the highest quality-weighted IoU sum, and averages its inliers."""
    weights = np.maximum(qualities, 1e-6) ** QUALITY_WEIGHT_EXPONENT
    areas = _compute_areas(edge_distances)
    intersections = _compute_areas(np.minimum(edge_distances[:, None], edge_distances))
    ious = intersections / (areas[:, None] + areas - intersections)
    inlier_mask = ious[np.argmax(ious @ weights)] > MIN_INLIER_IOU
    mean: FloatArray = np.average(edge_distances[inlier_mask], axis=0, weights=weights[inlier_mask])
    return mean


def _compute_areas(edge_distances: FloatArray) -> FloatArray:
    areas: FloatArray = (edge_distances[..., :2] + edge_distances[..., 2:]).prod(axis=-1)
    return areas
