"""Describes an object's shape and colour, and compares it with the target and its distractors."""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.tracking.crops import extract_square_crop

# Appearance descriptor. In a patch, the box is a square with a margin of a quarter of its side.
PATCH_SIDE_PIXELS = 36
PATCH_BOX_SIDE_PIXELS = 24
PATCH_CENTRE = slice(8, 28)  # The rows and columns that are mostly foreground.
COLOUR_WEIGHT = 0.15  # The colour histograms' fraction of the cosine similarity.
COLOUR_BIN_COUNTS = [8, 8, 8]
COLOUR_RANGES = [0, 256] * 3
# Few objects use a third of the chroma range. The offset keeps gray away from a bin boundary.
CHROMA_GAIN_MATRIX = np.array([[1, 0, 0, 0], [0, 3, 0, -244], [0, 0, 3, -244]], np.float32)

# Appearance model. The similarity margin is the target's similarity minus the best distractor's.
GALLERY_CAPACITY = 32
# The rounded coefficients of a logistic regression on whether a box was on the target.
SIMILARITY_WEIGHT = 20.0
SIMILARITY_MARGIN_WEIGHT = 16.0
APPEARANCE_BIAS_LOG_ODDS = -19.0
MAX_SIMILARITY_MARGIN = 0.12  # A larger margin, of either sign, adds no information.
MIN_SIGNIFICANT_MARGIN = 0.015  # A smaller margin is noise.
MIN_KNOWN_DISTRACTOR_SIMILARITY = 0.8
SAME_OBJECT_SIMILARITY = 0.96  # Between two views of one unchanged object.


class Appearance(NamedTuple):
    """One view of an object.

    Attributes:
        template_features: The network's encoding of the template crop.
        patch: BGRA pixels, `PATCH_SIDE_PIXELS` square.
        descriptor: A unit vector of shape and colour. A dot product gives the cosine similarity.
    """

    template_features: FloatArray
    patch: ImageArray
    descriptor: FloatArray


def extract_appearance(frame: Frame, box: Box, template_features: FloatArray) -> Appearance:
    patch = extract_square_crop(frame, box, PATCH_BOX_SIDE_PIXELS, PATCH_SIDE_PIXELS)
    shape_part = _compute_shape_descriptor(template_features)
    colour_part = _compute_colour_descriptor(patch)
    return Appearance(template_features, patch, np.concatenate((shape_part, colour_part)))


def replace_shape_descriptor(descriptor: FloatArray, template_features: FloatArray) -> FloatArray:
    """Returns a descriptor with the shape of `template_features` and the colour of `descriptor`."""
    shape_part = _compute_shape_descriptor(template_features)
    return np.concatenate((shape_part, descriptor[len(shape_part) :]))


def convert_to_scaled_ycrcb(pixels: ImageArray) -> ImageArray:
    """Converts BGR or BGRA `pixels` to YCrCb with amplified chroma."""
    return cv2.transform(cv2.cvtColor(pixels, cv2.COLOR_BGR2YCrCb), CHROMA_GAIN_MATRIX)


class DescriptorGallery:
    """A bounded set of descriptors.

    When it is full, a new descriptor replaces the most similar one, which preserves rare views.
    The first descriptor is never replaced.
    """

    def __init__(self, descriptor_length: int) -> None:
        self._descriptors = np.zeros((GALLERY_CAPACITY, descriptor_length), np.float32)
        self._added_count = 0

    def compute_max_similarity(self, descriptor: FloatArray) -> float:
        """Returns the highest cosine similarity between `descriptor` and a stored one."""
        return float(max(self._descriptors.dot(descriptor).tolist()))

    def add_descriptor(self, descriptor: FloatArray) -> None:
        index = self._added_count
        if index >= GALLERY_CAPACITY:
            index = 1 + int((self._descriptors[1:] @ descriptor).argmax())
        self._descriptors[index] = descriptor
        self._added_count += 1


class AppearanceModel:
    """Discriminates between the target and its distractors, with a gallery for each."""

    def __init__(self, descriptor: FloatArray) -> None:
        self._target_gallery = DescriptorGallery(len(descriptor))
        self.distractor_gallery = DescriptorGallery(len(descriptor))
        self._target_gallery.add_descriptor(descriptor)

    def compute_log_odds(self, descriptor: FloatArray) -> float:
        """Returns the log odds that `descriptor` is a view of the target."""
        similarity = self._target_gallery.compute_max_similarity(descriptor)
        margin = similarity - self.distractor_gallery.compute_max_similarity(descriptor)
        margin = min(max(margin, -MAX_SIMILARITY_MARGIN), MAX_SIMILARITY_MARGIN)
        return (
            SIMILARITY_WEIGHT * similarity
            + SIMILARITY_MARGIN_WEIGHT * margin
            + APPEARANCE_BIAS_LOG_ODDS
        )

    def is_ambiguous(self, descriptor: FloatArray) -> bool:
        """Whether a distractor matches `descriptor` about as well as the target does."""
        target_similarity = self._target_gallery.compute_max_similarity(descriptor)
        threshold = min(target_similarity - MIN_SIGNIFICANT_MARGIN, SAME_OBJECT_SIMILARITY)
        return self.distractor_gallery.compute_max_similarity(descriptor) > threshold

    def is_distinctive(self, descriptor: FloatArray) -> bool:
        """Whether `descriptor` matches the target far better than it matches any distractor."""
        threshold = self._target_gallery.compute_max_similarity(descriptor) - MAX_SIMILARITY_MARGIN
        return self.distractor_gallery.compute_max_similarity(descriptor) < threshold

    def is_known_distractor(self, descriptor: FloatArray) -> bool:
        """Whether a distractor matches `descriptor` closely, and about as well as the target."""
        similarity = self.distractor_gallery.compute_max_similarity(descriptor)
        return similarity > MIN_KNOWN_DISTRACTOR_SIMILARITY and self.is_ambiguous(descriptor)

    def add_target_view(self, descriptor: FloatArray) -> None:
        self._target_gallery.add_descriptor(descriptor)

    def add_distractor_view(self, descriptor: FloatArray) -> None:
        self.distractor_gallery.add_descriptor(descriptor)


def _compute_shape_descriptor(template_features: FloatArray) -> FloatArray:
    """Pools the first correlation round's features by row, as objects seldom turn upside down.

    The features of later rounds, and the DRL embedding, are less discriminative.
    """
    side = round(template_features.shape[-2] ** 0.5)
    cells = template_features[0, 0].reshape(side, side, -1)
    border = side // 4
    pooled_rows = _get_triangular_window(side) @ cells[border : side - border]
    return math.sqrt(1 - COLOUR_WEIGHT) * normalise_vector(pooled_rows.ravel())


@cache
def _get_triangular_window(length: int) -> FloatArray:
    return np.bartlett(length).astype(np.float32)


def _compute_colour_descriptor(patch: ImageArray) -> FloatArray:
    """Returns the square roots of the histograms of the upper and lower halves.

    The dot product of two results is `COLOUR_WEIGHT` times the Bhattacharyya coefficient.
    """
    centre = convert_to_scaled_ycrcb(patch[PATCH_CENTRE, PATCH_CENTRE])
    histograms = [
        cv2.calcHist([half], [0, 1, 2], None, COLOUR_BIN_COUNTS, COLOUR_RANGES)
        for half in (centre[: len(centre) // 2], centre[len(centre) // 2 :])
    ]
    return math.sqrt(COLOUR_WEIGHT) * normalise_vector(np.sqrt(np.concatenate(histograms)).ravel())


def normalise_vector(vector: FloatArray) -> FloatArray:
    unit_vector: FloatArray = vector / max(float(vector.dot(vector)) ** 0.5, 1e-12)
    return unit_vector
