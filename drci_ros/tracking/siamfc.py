"""SiamFC++ tracking, as in the paper: a fixed template, a cosine window and a size penalty."""

import math

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.inference.backends import Backend
from drci_ros.inference.tracking_settings import SiamFcSettings
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.tracking.crops import compute_padding_colour, extract_crop
from drci_ros.tracking.result import TrackEstimate
from drci_ros.tracking.zoom import Zoom

MIN_BOX_SIDE_PIXELS = 10.0
SCORE_EPSILON = 1e-4  # Keeps the log odds of a score finite.


class SiamFcTracker:
    def __init__(
        self,
        backend: Backend,
        geometry: CropGeometry,
        settings: SiamFcSettings,
        frame: Frame,
        box: Box,
    ) -> None:
        self._backend = backend
        self._geometry = geometry
        self._settings = settings
        self._box = box
        self._image_size = frame.size
        self._is_tracking = True
        self._padding = compute_padding_colour(frame, geometry)
        self._window = np.outer(np.hanning(geometry.cells), np.hanning(geometry.cells)).ravel()
        step = geometry.compute_sampling_step(box.w, box.h)
        self._template_features = backend.encode_template(
            extract_crop(frame, box.centre, step, geometry.template_side, self._padding)
        )

    def apply_zoom(self, zoom: Zoom) -> None:
        self._box = zoom.transform_box(self._box, self._image_size)

    def update(self, frame: Frame, elapsed_seconds: float) -> TrackEstimate:
        geometry, settings = self._geometry, self._settings
        previous_box = self._box.scale_to_resolution(self._image_size, frame.size)
        step = geometry.compute_sampling_step(previous_box.w, previous_box.h)
        crop = extract_crop(frame, previous_box.centre, step, geometry.search_side, self._padding)
        candidates = self._backend.predict_candidates(crop, self._template_features)
        scores, (xs, ys, widths, heights) = candidates[0], candidates[1:] * step

        scale_change = _symmetrise_ratios(geometry.compute_sampling_step(widths, heights) / step)
        aspect_change = _symmetrise_ratios((previous_box.w / previous_box.h) / (widths / heights))
        penalised = scores * np.exp(-settings.size_penalty * (scale_change * aspect_change - 1))
        best_index = (penalised + settings.window_weight * (self._window - penalised)).argmax()

        offset = xs[best_index], ys[best_index]
        centre = np.clip(np.add(previous_box.centre, offset), 0, frame.size)
        size_gain = settings.size_rate * penalised[best_index]
        size_change = np.subtract((widths[best_index], heights[best_index]), previous_box[2:])
        size = previous_box[2:] + size_gain * size_change
        size = np.minimum(np.maximum(size, MIN_BOX_SIDE_PIXELS), frame.size)
        self._box = Box.from_centre(*centre.tolist(), *size.tolist())
        self._image_size = frame.size

        # Hysteresis: the target is declared lost below lose_score, and reacquired at find_score.
        score = float(scores[best_index])
        min_score = settings.lose_score if self._is_tracking else settings.find_score
        self._is_tracking = score >= min_score
        clamped_score = min(max(score, SCORE_EPSILON), 1 - SCORE_EPSILON)
        log_odds = math.log(clamped_score / (1 - clamped_score))
        return TrackEstimate(self._box, log_odds, self._is_tracking)


def _symmetrise_ratios(ratios: FloatArray) -> FloatArray:
    """Returns max(r, 1 / r) for each ratio r."""
    symmetric_ratios: FloatArray = np.maximum(ratios, 1 / ratios)
    return symmetric_ratios
