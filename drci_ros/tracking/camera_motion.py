"""Estimates the global image translation between frames, by phase correlation of thumbnails.

Unlike cv2.phaseCorrelate, this caches each spectrum for the next frame, and attenuates the high
frequencies, which sparse sampling fills with aliasing. That is faster and predicts better.
"""

from typing import NamedTuple

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.images.frame import Frame
from drci_ros.tracking.zoom import Zoom

# Phase correlation.
THUMBNAIL_WIDTH = 64
THUMBNAIL_HEIGHT = 48
# A perfect match gives 1. A lower peak is noise, as after a scene cut or in a black feed.
MIN_PEAK_RESPONSE = 0.25
# A negative peak of this size means that the image turned into its negative.
MIN_INVERTED_PEAK_RESPONSE = 0.35

# Scene cuts. A featureless sky has no peak either, so a cut must also change enough pixels.
PIXEL_CHANGE_THRESHOLD = 12  # Gray levels.
MIN_CUT_CHANGED_FRACTION = 0.3

# Large shifts. Against a featureless sky, one object that appears as another disappears would
# give a false shift, so a large shift must also change enough pixels.
LARGE_SHIFT_FRACTION = 0.125  # Of the image's width or height.
MIN_LARGE_SHIFT_CHANGED_FRACTION = 0.05

_WINDOW = np.sqrt(cv2.createHanningWindow((THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT), cv2.CV_32F))
_LOW_PASS_FILTER = np.exp(
    -16 * (np.fft.fftfreq(THUMBNAIL_HEIGHT)[:, None] ** 2 + np.fft.fftfreq(THUMBNAIL_WIDTH) ** 2)
)
_LOW_PASS_FILTER = (_LOW_PASS_FILTER / _LOW_PASS_FILTER.sum()).astype(np.float32)


class CameraShift(NamedTuple):
    """The background's translation between two frames.

    Attributes:
        x: Pixels to the right.
        y: Pixels downwards.
        is_scene_cut: Whether the scene was replaced, so that its translation is unknown.
        is_polarity_changed: Whether the image turned into its negative.
    """

    x: float = 0.0
    y: float = 0.0
    is_scene_cut: bool = False
    is_polarity_changed: bool = False


class CameraMotionEstimator:
    def __init__(self, frame: Frame) -> None:
        self._thumbnail = _create_thumbnail(frame)
        self._spectrum = _compute_spectrum(self._thumbnail)

    def apply_zoom(self, zoom: Zoom) -> None:
        """Magnifies the previous frame, so that the zoom is taken for neither a shift nor a cut."""
        size = THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT
        x, y = zoom.get_origin(size)
        matrix = cv2.getRotationMatrix2D((x - 0.5, y - 0.5), 0, zoom.factor)
        self._thumbnail = cv2.warpAffine(
            self._thumbnail, matrix, size, borderMode=cv2.BORDER_REPLICATE
        )
        self._spectrum = _compute_spectrum(self._thumbnail)

    def estimate_motion(self, frame: Frame) -> CameraShift:
        """Returns the shift from the previous frame to `frame`."""
        previous_thumbnail, self._thumbnail = self._thumbnail, _create_thumbnail(frame)
        previous_spectrum, self._spectrum = self._spectrum, _compute_spectrum(self._thumbnail)
        response = _correlate_phases(self._spectrum, previous_spectrum)
        min_response, peak_response, min_location, (column, row) = cv2.minMaxLoc(response)
        is_polarity_changed = -min_response > max(MIN_INVERTED_PEAK_RESPONSE, 2 * peak_response)
        # A dark object that replaces a bright one against a featureless sky has that peak too.
        if is_polarity_changed:
            changed_fraction = _compute_changed_fraction(previous_thumbnail, self._thumbnail)
            is_polarity_changed = changed_fraction > MIN_CUT_CHANGED_FRACTION
        if is_polarity_changed:
            response, peak_response, (column, row) = -response, -min_response, min_location
        if peak_response < MIN_PEAK_RESPONSE:
            changed_fraction = _compute_changed_fraction(previous_thumbnail, self._thumbnail)
            return CameraShift(is_scene_cut=changed_fraction > MIN_CUT_CHANGED_FRACTION)
        shift_x = _compute_normalised_shift(response[row], column)
        shift_y = _compute_normalised_shift(response[:, column], row)
        if max(abs(shift_x), abs(shift_y)) > LARGE_SHIFT_FRACTION:
            changed_fraction = _compute_changed_fraction(previous_thumbnail, self._thumbnail)
            if changed_fraction < MIN_LARGE_SHIFT_CHANGED_FRACTION:
                return CameraShift()
        return CameraShift(
            shift_x * frame.width, shift_y * frame.height, False, is_polarity_changed
        )


def compute_subpixel_offset(response: FloatArray, peak_index: int) -> float:
    """Returns the peak's offset from `peak_index`, by parabolic interpolation of three samples."""
    left, peak = response.item(peak_index - 1), response.item(peak_index)
    right = response.item((peak_index + 1) % len(response))
    return float((right - left) / (2 * (2 * peak - left - right) + 1e-9))


def _create_thumbnail(frame: Frame) -> ImageArray:
    # Each sampled row costs a memory fetch regardless of its sample count, so oversample only x.
    luma = frame.sample_luma((2 * THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT))
    return cv2.resize(luma, (THUMBNAIL_WIDTH, THUMBNAIL_HEIGHT), interpolation=cv2.INTER_LINEAR)


def _compute_changed_fraction(previous: ImageArray, current: ImageArray) -> float:
    return float((cv2.absdiff(previous, current) > PIXEL_CHANGE_THRESHOLD).mean())


def _compute_spectrum(thumbnail: ImageArray) -> FloatArray:
    samples = thumbnail.astype(np.float32)
    samples -= cv2.mean(thumbnail)[0]
    samples *= _WINDOW
    interleaved: FloatArray = cv2.dft(samples, flags=cv2.DFT_COMPLEX_OUTPUT)
    return interleaved.view(np.complex64)[..., 0]


def _correlate_phases(spectrum: FloatArray, previous_spectrum: FloatArray) -> FloatArray:
    """Returns the response for each shift. Overwrites `previous_spectrum` to avoid allocations."""
    cross_power = np.conjugate(previous_spectrum, previous_spectrum)
    np.multiply(spectrum, cross_power, cross_power)
    magnitudes = np.abs(cross_power)
    magnitudes += 1e-6
    # An implicit cast would use NumPy's slower, buffered loop.
    cross_power *= np.divide(_LOW_PASS_FILTER, magnitudes, magnitudes).astype(np.complex64)
    interleaved = cross_power.view(np.float32).reshape(THUMBNAIL_HEIGHT, THUMBNAIL_WIDTH, 2)
    return cv2.idft(interleaved, flags=cv2.DFT_REAL_OUTPUT)


def _compute_normalised_shift(response: FloatArray, peak_index: int) -> float:
    """Returns the peak's position in a periodic 1-D `response`, from -0.5 to 0.5 of its length."""
    position = peak_index + compute_subpixel_offset(response, peak_index)
    return (position / len(response) + 0.5) % 1 - 0.5
