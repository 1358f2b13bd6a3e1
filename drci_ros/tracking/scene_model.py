"""Compares a frame's colours with those of the scenes in which the target was tracked.

A search of unrelated scenes eventually meets an object that resembles the target. The target itself
seldom returns in such a scene, so a candidate there needs a closer match.
"""

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.tracking.appearance import (
    COLOUR_BIN_COUNTS,
    COLOUR_RANGES,
    DescriptorGallery,
    convert_to_scaled_ycrcb,
    normalise_vector,
)
from drci_ros.tracking.crops import extract_square_crop

THUMBNAIL_SIZE = (32, 18)
# The surroundings are five times as wide as the box. They still match after a zoom or a pan.
SURROUNDINGS_SIDE_PIXELS = 20
SURROUNDINGS_BOX_SIDE_PIXELS = 4

# The log odds fall linearly with a weighted mean of the two similarities. The minimum is finite,
# so that a close match is still accepted in a new scene.
SURROUNDINGS_WEIGHT = 0.3
SAME_SCENE_SIMILARITY = 0.93
SIMILARITY_SLOPE = 25.0
NEW_SCENE_LOG_ODDS = -4.5
# After a scene cut, known colours indicate that the camera has returned to the target. Gray levels
# do not, because they are similar in most scenes.
RETURN_LOG_ODDS = 1.2
MIN_COLOUR_CHROMA_DEVIATION = 3.0  # In the levels of `convert_to_scaled_ycrcb`.

# Spreads each bin into its neighbours, which tolerates a change of exposure.
_BIN_COUNT = COLOUR_BIN_COUNTS[0]
_SMOOTHING_MATRIX = np.float32(0.2) * sum(
    weight * np.eye(_BIN_COUNT, k=offset, dtype=np.float32)
    for offset, weight in ((-1, 1), (0, 3), (1, 1))
)


class SceneModel:
    """Galleries of colour histograms, of the whole frame and of the target's surroundings.

    Attributes:
        return_log_odds: The offset to `compute_log_odds` for a detection after a scene cut.
    """

    def __init__(self, frame: Frame, box: Box) -> None:
        self._scene_gallery = DescriptorGallery(_BIN_COUNT**3)
        self._surroundings_gallery = DescriptorGallery(_BIN_COUNT**3)
        self.add_view(frame, box)
        _, deviations = cv2.meanStdDev(convert_to_scaled_ycrcb(_create_thumbnail(frame)))
        has_colour = deviations[1:].max() > MIN_COLOUR_CHROMA_DEVIATION
        self.return_log_odds = RETURN_LOG_ODDS if has_colour else 0.0

    def add_view(self, frame: Frame, box: Box) -> None:
        self._scene_gallery.add_descriptor(_describe_scene(frame))
        self._surroundings_gallery.add_descriptor(_describe_surroundings(frame, box))

    def compute_log_odds(self, frame: Frame, box: Box) -> float:
        """Returns 0 if the scene and the surroundings of `box` are known, and otherwise less."""
        scene_similarity = self._scene_gallery.compute_max_similarity(_describe_scene(frame))
        surroundings_similarity = self._surroundings_gallery.compute_max_similarity(
            _describe_surroundings(frame, box)
        )
        similarity = scene_similarity + SURROUNDINGS_WEIGHT * (
            surroundings_similarity - scene_similarity
        )
        log_odds = SIMILARITY_SLOPE * (similarity - SAME_SCENE_SIMILARITY)
        return min(max(log_odds, NEW_SCENE_LOG_ODDS), 0.0)


def _create_thumbnail(frame: Frame) -> ImageArray:
    # Unlike `to_bgr`, this needs no full-resolution decoding of a JPEG image.
    return frame.convert_to_bgra(frame.resize_region((0, 0, *frame.size), THUMBNAIL_SIZE))


def _describe_scene(frame: Frame) -> FloatArray:
    return _compute_histogram_descriptor(_create_thumbnail(frame))


def _describe_surroundings(frame: Frame, box: Box) -> FloatArray:
    return _compute_histogram_descriptor(
        extract_square_crop(frame, box, SURROUNDINGS_BOX_SIDE_PIXELS, SURROUNDINGS_SIDE_PIXELS)
    )


def _compute_histogram_descriptor(pixels: ImageArray) -> FloatArray:
    """The dot product of two results is the Bhattacharyya coefficient of smoothed histograms."""
    colours = convert_to_scaled_ycrcb(pixels)
    counts = cv2.calcHist([colours], [0, 1, 2], None, COLOUR_BIN_COUNTS, COLOUR_RANGES)
    counts = _SMOOTHING_MATRIX @ counts @ _SMOOTHING_MATRIX
    return normalise_vector(np.sqrt(_SMOOTHING_MATRIX @ counts.reshape(_BIN_COUNT, -1)).ravel())
