"""Localises the target near a given box: runs the network on a crop, and ranks its candidates.

A `candidates` array has the rows score, x, y, width and height, and a column for each cell.
`step` is the number of image pixels per crop pixel.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np

from drci_ros.core.arrays import FloatArray, ImageArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.inference.backends import Backend
from drci_ros.inference.tracking_settings import LongTermSettings
from drci_ros.networks.crop_geometry import CropGeometry
from drci_ros.tracking.appearance import Appearance, extract_appearance
from drci_ros.tracking.crops import extract_crop

# Bias correction. A larger error means that the network has located a different object.
MAX_SIZE_ERROR_RATIO = 1.28
MAX_CENTRE_ERROR = 0.1  # In box sides.

# Nearby distractors.
# With a lower score the best candidate may not be the target, so its neighbours stay eligible.
MIN_CONFIRMED_TARGET_SCORE = 0.2
MIN_DISTRACTOR_SCORE = 0.1
DISTRACTOR_MATCH_RADIUS_CROP_PIXELS = 14  # Also the penalty-free radius around the crop's centre.
TARGET_MARGIN_CROP_PIXELS = 4  # A new distractor must be this far outside the target's box.
DISTRACTOR_LIKELIHOOD_DECAY = 0.97  # A factor per frame, while the target is unconfirmed.
MIN_DISTRACTOR_LIKELIHOOD = 0.1

# Box voting. Below this fraction of the best ranking score, a vote has a negligible weight.
MIN_VOTING_SCORE_RATIO = 0.1

# Proposal evaluation.
PROPOSAL_UNCERTAINTY = 0.7
# Two boxes are on one object if their centres are within this fraction of their summed sides.
SAME_OBJECT_DISTANCE_FRACTION = 0.35


class Candidate(NamedTuple):
    """A scored box in crop pixels. x and y are its centre's offset from the crop's centre."""

    score: float
    x: float
    y: float
    w: float
    h: float


class LocalSearch:
    """Runs the network for one target, and owns its template and its nearby distractors."""

    def __init__(
        self,
        backend: Backend,
        geometry: CropGeometry,
        settings: LongTermSettings,
        frame: Frame,
        box: Box,
    ) -> None:
        self._backend = backend
        self._geometry = geometry
        self._settings = settings
        self._narrow_side = geometry.get_narrow_geometry().search_side
        self._rankers = {
            side: CandidateRanker(search_geometry, settings)
            for side, search_geometry in geometry.get_search_geometries().items()
        }
        self._smallest_side = min(self._rankers)
        self._last_score = 0.0
        self.initial_appearance = self.extract_appearance(frame, box)
        self.template = AdaptiveTemplate(self.initial_appearance.template_features, settings)
        self.distractors = NearbyDistractors()
        # The box would drift towards the network's own estimate of the object's extent. Measure
        # that bias on the initial box, and compensate for it in later frames.
        self._size_correction, self._centre_correction = (1.0, 1.0), (0.0, 0.0)
        measured_box, _ = self.search_locally(frame, box, uncertainty=0, is_tracking=True)
        scale_x, scale_y = (
            min(max(ratio, 1 / MAX_SIZE_ERROR_RATIO), MAX_SIZE_ERROR_RATIO)
            ** settings.size_correction
            for ratio in (box.w / measured_box.w, box.h / measured_box.h)
        )
        self._size_correction = (scale_x, scale_y)
        offsets = np.subtract(box.centre, measured_box.centre) / box[2:]
        offsets = settings.size_correction * offsets.clip(-MAX_CENTRE_ERROR, MAX_CENTRE_ERROR)
        self._centre_correction = (offsets.item(0), offsets.item(1))

    def search_locally(
        self, frame: Frame, predicted_box: Box, uncertainty: float, is_tracking: bool
    ) -> tuple[Box, float]:
        """Returns the best box near `predicted_box` and its score, and updates the distractors.

        Args:
            uncertainty: Of the prediction, from 0 to 1. A higher value widens the search.
            is_tracking: False if the target is lost. That selects the narrow crop, which leaves
                time for redetection.
        """
        settings, centre = self._settings, predicted_box.centre
        side = self._narrow_side
        if is_tracking and uncertainty >= settings.narrow_doubt:
            side = self._geometry.search_side
        elif is_tracking and self._last_score >= settings.sure_score:
            side = self._smallest_side
        enlargement = settings.doubt_zoom * uncertainty**2
        candidates, step = self._predict_candidates(frame, predicted_box, side, enlargement)
        likelihoods = self.distractors.compute_likelihoods(candidates, centre, step)
        expected_size = self._convert_to_crop_size(predicted_box, step)
        best = self._rankers[side].select_candidate(
            candidates, expected_size, uncertainty, likelihoods if self.distractors else None
        )
        self._last_score = best.score
        is_confirmed = is_tracking and best.score >= MIN_CONFIRMED_TARGET_SCORE
        self.distractors.update_positions(
            candidates, centre, step, best, None if is_confirmed else likelihoods
        )
        return self._convert_to_image_box(best, predicted_box, step), best.score

    def evaluate_proposal(
        self, frame: Frame, proposed_box: Box, excluded_box: Box | None = None
    ) -> tuple[Box, float]:
        """Returns the best box near `proposed_box` and its score, without changing any state.

        Candidates on the same object as `excluded_box` get a score of 0.
        """
        # Mining tolerates a missed object, so it uses the cheapest crop.
        side = self._smallest_side if excluded_box else self._narrow_side
        candidates, step = self._predict_candidates(frame, proposed_box, side)
        if excluded_box:
            offset = np.subtract(excluded_box.centre, proposed_box.centre)[:, None] / step
            summed_sides = candidates[3:] + np.array(excluded_box[2:])[:, None] / step
            distances = np.abs(candidates[1:3] - offset)
            candidates[0] *= (distances > SAME_OBJECT_DISTANCE_FRACTION * summed_sides).any(axis=0)
        expected_size = self._convert_to_crop_size(proposed_box, step)
        best = self._rankers[side].select_candidate(candidates, expected_size, PROPOSAL_UNCERTAINTY)
        return self._convert_to_image_box(best, proposed_box, step), best.score

    def extract_appearance(self, frame: Frame, box: Box) -> Appearance:
        return extract_appearance(frame, box, self.encode_template(frame, box))

    def encode_template(self, frame: Frame, box: Box, *, mirrored: bool = False) -> FloatArray:
        """Encodes the object in `box`. With `mirrored`, the template crop is flipped in x."""
        crop, _, _ = self._extract_crop(frame, box, self._geometry.template_side)
        return self._backend.encode_template(cv2.flip(crop, 1) if mirrored else crop)

    def _extract_crop(
        self, frame: Frame, box: Box, side: int, enlargement: float = 0
    ) -> tuple[ImageArray, float, float]:
        """Returns the crop around `box`, its step and its stretch.

        The stretch gives an elongated target more cells on its short axis, and excludes more of
        its neighbours.
        """
        settings = self._settings
        step = self._geometry.compute_sampling_step(box.w, box.h)
        step = step * settings.crop_scale * (1 + enlargement)
        stretch = (box.w / box.h) ** (settings.squaring / 2)
        return extract_crop(frame, box.centre, step, side, stretch=stretch), step, stretch

    def _predict_candidates(
        self, frame: Frame, box: Box, side: int, enlargement: float = 0
    ) -> tuple[FloatArray, float]:
        """Returns the candidates around `box`, with the crop's stretch removed, and the step."""
        crop, step, stretch = self._extract_crop(frame, box, side, enlargement)
        candidates = self._backend.predict_candidates(crop, self.template.features)
        candidates *= np.array((1, stretch, 1 / stretch, stretch, 1 / stretch), np.float32)[:, None]
        return candidates, step

    def _convert_to_crop_size(self, box: Box, step: float) -> tuple[float, float]:
        return box.w / step / self._size_correction[0], box.h / step / self._size_correction[1]

    def _convert_to_image_box(self, candidate: Candidate, crop_box: Box, step: float) -> Box:
        (x, y), (scale_x, scale_y) = crop_box.centre, self._size_correction
        w, h = candidate.w * step * scale_x, candidate.h * step * scale_y
        x += candidate.x * step + self._centre_correction[0] * w
        y += candidate.y * step + self._centre_correction[1] * h
        return Box.from_centre(x, y, w, h)


class CandidateRanker:
    """Prefers candidates with a high score and the expected size, near the crop's centre."""

    def __init__(self, geometry: CropGeometry, settings: LongTermSettings) -> None:
        window_side = geometry.stride * (geometry.cells + 1)
        hann = (np.cos(np.pi * geometry.compute_cell_centres() / window_side) ** 2).prod(axis=0)
        self._window_penalties = (settings.window_weight * (1 - hann)).tolist()
        self._settings = settings
        self._voting_radius = geometry.stride / 2

    def select_candidate(
        self,
        candidates: FloatArray,
        expected_size: tuple[float, float],
        uncertainty: float,
        distractor_likelihoods: FloatArray | None = None,
    ) -> Candidate:
        """Returns the top-ranked candidate, refined by box voting among its neighbours.

        Args:
            expected_size: The width and height, in crop pixels.
            uncertainty: Of the prediction, from 0 to 1. A higher value weakens the position prior.
            distractor_likelihoods: From 0 to 1, for each candidate. None without distractors.
        """
        settings = self._settings
        half_score_radius = settings.jump_pixels * (1 + settings.doubt_reach * uncertainty)
        expected_w, expected_h = expected_size
        scores, xs, ys, widths, heights = candidates.tolist()
        if distractor_likelihoods is not None:
            factors = 1 - settings.distractor_penalty * distractor_likelihoods
            scores = (candidates[0] * factors).tolist()
        # A ranking score cannot exceed its network score, so few cells need one. A loop over
        # those is faster than NumPy over all.
        ranked, best_index, best_rank = [], 0, -1.0
        for index in sorted(range(len(scores)), key=scores.__getitem__, reverse=True):
            if scores[index] < MIN_VOTING_SCORE_RATIO * best_rank:
                break
            x, y, w, h = xs[index], ys[index], widths[index], heights[index]
            size_change = abs(math.log(w / expected_w)) + abs(math.log(h / expected_h))
            window = 1 - (1 - uncertainty) * self._window_penalties[index]
            rank = scores[index] * window * window * math.exp(-settings.size_penalty * size_change)
            rank /= 1 + (x * x + y * y) / half_score_radius**2
            ranked.append((rank, x, y, w, h))
            if rank > best_rank:
                best_index, best_rank = index, rank
        total_weight = sum_x = sum_y = sum_w = sum_h = 0.0
        for rank, x, y, w, h in ranked:
            if math.hypot(x - xs[best_index], y - ys[best_index]) < self._voting_radius:
                # The epsilon keeps the mean defined when every score is zero.
                weight = rank * rank + 1e-12
                total_weight += weight
                sum_x, sum_y = sum_x + weight * x, sum_y + weight * y
                sum_w, sum_h = sum_w + weight * w, sum_h + weight * h
        mean_box = [total / total_weight for total in (sum_x, sum_y, sum_w, sum_h)]
        return Candidate(scores[best_index], *mean_box)


class AdaptiveTemplate:
    """The initial template's features, blended with a moving average of recent ones."""

    def __init__(self, features: FloatArray, settings: LongTermSettings) -> None:
        self.features = self._moving_average = features
        self._weighted_initial_features = settings.anchor_weight * features
        self._settings = settings

    def update_features(self, features: FloatArray) -> None:
        settings, average = self._settings, self._moving_average
        self._moving_average = average = average + settings.refresh_rate * (features - average)
        blend = self._weighted_initial_features + (1 - settings.anchor_weight) * average
        norms = np.sqrt(np.add.reduce(blend * blend, axis=-1, keepdims=True))
        self.features = blend / np.maximum(norms, 1e-12)


class NearbyDistractors:
    """Tracks the objects that appeared in a search crop with the target, and so cannot be it.

    Positions are complex numbers, x + iy, so that one subtraction gives all pairwise offsets.
    """

    def __init__(self) -> None:
        self.clear()

    def __bool__(self) -> bool:
        return bool(len(self._positions))

    def clear(self) -> None:
        self._positions: FloatArray = np.empty(0, complex)
        self._likelihoods: FloatArray = np.empty(0)

    def apply_camera_shift(self, shift: tuple[float, float]) -> None:
        if self:
            self._positions = self._positions + complex(*shift)

    def apply_zoom(self, factor: float, origin: tuple[float, float]) -> None:
        self._positions = complex(*origin) + factor * (self._positions - complex(*origin))

    def compute_likelihoods(
        self, candidates: FloatArray, crop_centre: tuple[float, float], step: float
    ) -> FloatArray:
        """Returns the likelihood, from 0 to 1, that each candidate is a known distractor."""
        if not self:
            return np.zeros(candidates.shape[1], np.float32)
        offsets = candidates[1] + 1j * candidates[2]
        known_offsets = (self._positions - complex(*crop_centre)) / step
        match_mask = np.abs(offsets - known_offsets[:, None]) < DISTRACTOR_MATCH_RADIUS_CROP_PIXELS
        off_centre_mask = np.abs(offsets) > DISTRACTOR_MATCH_RADIUS_CROP_PIXELS
        matched_likelihoods = (match_mask * self._likelihoods[:, None]).max(axis=0)
        likelihoods: FloatArray = matched_likelihoods * off_centre_mask
        return likelihoods

    def update_positions(
        self,
        candidates: FloatArray,
        crop_centre: tuple[float, float],
        step: float,
        best: Candidate,
        prior_likelihoods: FloatArray | None,
    ) -> None:
        """Replaces the distractors with the candidates that are known not to be the target.

        Args:
            prior_likelihoods: None if `best` is confirmed as the target. Otherwise, the result of
                `compute_likelihoods`. Only known distractors are then kept, because a new object
                may be the target.
        """
        positions, likelihoods = [], []
        for index, score in enumerate(candidates[0].tolist()):
            if score <= MIN_DISTRACTOR_SCORE:
                continue
            x, y = candidates.item(1, index), candidates.item(2, index)
            if prior_likelihoods is None:
                distance_to_box = max(abs(x - best.x) - best.w / 2, abs(y - best.y) - best.h / 2)
                likelihood = float(distance_to_box > TARGET_MARGIN_CROP_PIXELS)
            else:
                likelihood = DISTRACTOR_LIKELIHOOD_DECAY * prior_likelihoods[index]
            if likelihood > MIN_DISTRACTOR_LIKELIHOOD:
                positions.append(complex(*crop_centre) + step * complex(x, y))
                likelihoods.append(likelihood)
        self._positions, self._likelihoods = np.array(positions, complex), np.array(likelihoods)
