"""Verifies that a box is on the target, from appearance, position and track continuity.

The result is in uncalibrated log odds. Calibration converts it to the probability that users see.
A distractor is an object that resembles the target.
"""

import math

from drci_ros.core.arrays import FloatArray
from drci_ros.core.boxes import Box
from drci_ros.images.frame import Frame
from drci_ros.inference.tracking_settings import LongTermSettings
from drci_ros.tracking.appearance import AppearanceModel
from drci_ros.tracking.motion_model import MIN_STALE_AGE_SECONDS, LastKnownPosition
from drci_ros.tracking.scene_model import SceneModel

# Verification while tracking.
NETWORK_SCORE_WEIGHT = 2.5  # Log odds for a score of 1.
MIN_CONTINUOUS_SCORE_RATIO = 0.7  # To the previous score; a lower ratio breaks continuity.
MIN_CONTINUOUS_PROXIMITY = 0.4
MIN_WELL_MATCHED_SCORE = 0.5
CONTINUITY_RESTORE_LOG_ODDS = 1.0  # From appearance and score alone.
# On a continuous track, a new appearance is the target's own, so its log odds have this floor.
MIN_CONTINUOUS_APPEARANCE_LOG_ODDS = -1.0

# Verification while the target is lost.
LOST_POSITION_WEIGHT = 0.5  # The fraction of `near_evidence` that still applies.
LOST_POSITION_HALVING_SECONDS = 1 / 3
# An object detected elsewhere just after the loss was probably there before: a distractor.
DISTRACTOR_PRIOR_LOG_ODDS = -2.5
DISTRACTOR_PRIOR_TIME_CONSTANT_SECONDS = 0.7
MAX_DISTRACTOR_PROXIMITY = 0.3
# In target sizes. After an occlusion, a nearer object may be the emerging target, which could
# never be reacquired once it is recorded as a distractor.
OCCLUSION_SIGMA = 1.3
MIN_DISTRACTOR_SCORE = 0.25
MAX_AMBIGUOUS_LOG_ODDS = -2.5  # Proximity to the last known position raises this limit.

# Verification after a long absence. The number of objects that the search has met grows with time,
# so the prior of each one falls, by this many log odds for each factor of e.
ABSENCE_LOG_ODDS_SLOPE = 0.3
MIN_ABSENCE_LOG_ODDS = -2.5
MIN_UNPENALISED_SCORE = 0.5
SCORE_DEFICIT_WEIGHT = 2.5  # Log odds for each unit of score below that.

# A coasting box, which has no measurement.
INITIAL_COASTING_LOG_ODDS = -2.0
MIN_LOG_ODDS = -8.0
COASTING_DECAY_SECONDS = 1.0  # From the initial value to the minimum.


class Verifier:
    """Computes the log odds that a box is on the target. `score` is always the network's.

    Attributes:
        is_track_continuous: Whether the score and the position have changed smoothly since
            appearance last confirmed the target.
    """

    def __init__(
        self, frame: Frame, box: Box, descriptor: FloatArray, settings: LongTermSettings
    ) -> None:
        self.scene_model = SceneModel(frame, box)
        self.appearance_model = AppearanceModel(descriptor)
        self.last_position = LastKnownPosition(box)
        self.is_track_continuous = True
        self._settings = settings
        self._appearance_log_odds = self.appearance_model.compute_log_odds(descriptor)
        self._previous_score = 0.0

    def copy_scene_state(self, other: "Verifier") -> None:
        """Adopts the state of `other` that does not depend on the target's appearance."""
        self.last_position, self.scene_model = other.last_position, other.scene_model
        self.appearance_model.distractor_gallery = other.appearance_model.distractor_gallery

    def record_position(self, box: Box, *, is_occluded: bool = False) -> None:
        self.last_position = LastKnownPosition(box, is_occluded=is_occluded)

    def require_appearance_check(self) -> None:
        """Makes the next `check_continuity` fail, regardless of its score."""
        self._previous_score = math.inf

    def check_continuity(self, box: Box, score: float) -> bool:
        """Updates `is_track_continuous`. Returns whether `box` may skip the appearance check."""
        min_score = max(
            self._settings.refresh_score, MIN_CONTINUOUS_SCORE_RATIO * self._previous_score
        )
        is_continuous = (
            score >= min_score
            and self.last_position.compute_proximity(box) >= MIN_CONTINUOUS_PROXIMITY
        )
        self.is_track_continuous = self.is_track_continuous and is_continuous
        self._previous_score = score
        return is_continuous

    def compute_tracking_log_odds(
        self, frame: Frame, box: Box, score: float, descriptor: FloatArray | None
    ) -> float:
        """For a box measured while tracking. If `descriptor` is None, the last one is reused."""
        score_log_odds = NETWORK_SCORE_WEIGHT * score
        if descriptor is not None:
            self._appearance_log_odds = self.appearance_model.compute_log_odds(descriptor)
            if self.last_position.has_scene_cut:
                self._appearance_log_odds += self.scene_model.compute_log_odds(frame, box)
            is_recognised = self._appearance_log_odds + score_log_odds > CONTINUITY_RESTORE_LOG_ODDS
            if is_recognised or self._is_well_matched(box, score, descriptor):
                self.is_track_continuous = True
        appearance_log_odds = self._appearance_log_odds
        if self.is_track_continuous:
            appearance_log_odds = max(appearance_log_odds, MIN_CONTINUOUS_APPEARANCE_LOG_ODDS)
        position_log_odds = self._settings.near_evidence * self.last_position.compute_proximity(box)
        return appearance_log_odds + score_log_odds + position_log_odds

    def compute_detection_log_odds(self, score: float, descriptor: FloatArray) -> float:
        """Returns the log odds from appearance and `score`, without the position prior."""
        return self.appearance_model.compute_log_odds(descriptor) + NETWORK_SCORE_WEIGHT * score

    def compute_reacquisition_log_odds(
        self, frame: Frame, box: Box, score: float, descriptor: FloatArray
    ) -> float:
        """For a box measured while the target is lost. A clear distractor joins its gallery."""
        last_position, near_log_odds = self.last_position, self._settings.near_evidence
        if last_position.is_outside_gate(box, frame.width):
            self.appearance_model.add_distractor_view(descriptor)
            return MIN_LOG_ODDS
        proximity, age_seconds = last_position.compute_proximity(box), last_position.age_seconds
        position_weight = (
            near_log_odds * LOST_POSITION_WEIGHT / (1 + age_seconds / LOST_POSITION_HALVING_SECONDS)
        )
        log_odds = self.compute_detection_log_odds(score, descriptor)
        if is_well_matched := self._is_well_matched(box, score, descriptor):
            floor = MIN_CONTINUOUS_APPEARANCE_LOG_ODDS + NETWORK_SCORE_WEIGHT * score
            log_odds = max(log_odds, floor)
        log_odds += position_weight * proximity
        if not last_position.has_scene_cut:
            decay = math.exp(-age_seconds / DISTRACTOR_PRIOR_TIME_CONSTANT_SECONDS)
            log_odds += DISTRACTOR_PRIOR_LOG_ODDS * (1 - proximity) * decay
        elif self.appearance_model.is_distinctive(descriptor):
            # The distractors return with the scene, so it supports only a box unlike all of them.
            log_odds += self.scene_model.return_log_odds
        if not last_position.is_recent:
            log_odds += self.scene_model.compute_log_odds(frame, box)
        log_odds += _compute_absence_log_odds(age_seconds, score)
        if not is_well_matched and self.appearance_model.is_ambiguous(descriptor):
            position_log_odds = near_log_odds * last_position.compute_proximity(box, sigma=1)
            log_odds = min(log_odds, MAX_AMBIGUOUS_LOG_ODDS + position_log_odds)
        if last_position.is_occluded:
            proximity = max(proximity, last_position.compute_proximity(box, OCCLUSION_SIGMA))
        is_distant = last_position.is_recent and proximity < MAX_DISTRACTOR_PROXIMITY
        if is_distant and log_odds < 0 and score > MIN_DISTRACTOR_SCORE:
            self.appearance_model.add_distractor_view(descriptor)
        return max(log_odds, MIN_LOG_ODDS)

    def _is_well_matched(self, box: Box, score: float, descriptor: FloatArray) -> bool:
        """Whether the network and the position identify the target, whatever its descriptor is.

        The descriptor includes some background, so it changes with the pose and the surroundings.
        """
        return (
            score >= MIN_WELL_MATCHED_SCORE
            and self.last_position.is_recent
            and self.last_position.compute_proximity(box) >= MIN_CONTINUOUS_PROXIMITY
            and not self.appearance_model.is_known_distractor(descriptor)
        )

    def compute_coasting_log_odds(self) -> float:
        """For a predicted box without a measurement. After a scene cut, it is `MIN_LOG_ODDS`."""
        decay = min(self.last_position.age_seconds / COASTING_DECAY_SECONDS, 1)
        if self.last_position.has_scene_cut:
            decay = 1.0
        return INITIAL_COASTING_LOG_ODDS + decay * (MIN_LOG_ODDS - INITIAL_COASTING_LOG_ODDS)


def _compute_absence_log_odds(age_seconds: float, score: float) -> float:
    log_age = math.log(max(age_seconds / MIN_STALE_AGE_SECONDS, 1))
    score_deficit = max(MIN_UNPENALISED_SCORE - score, 0)
    prior = max(-ABSENCE_LOG_ODDS_SLOPE * log_age, MIN_ABSENCE_LOG_ODDS)
    return prior - SCORE_DEFICIT_WEIGHT * min(log_age, 1) * score_deficit
