"""The tracking settings, which each model file stores with its weights.

Field names are keys in those files, so they cannot change. In the names:

- `score` is the network's output for a box, from 0 to 1.
- `evidence` is the uncalibrated log odds that a box is on the target.
- `chance` is the calibrated probability of the same, which users see as `Result.score`.
- `held` means that the target is being tracked, as opposed to lost.
- `doubt` and `sure` refer to the prediction uncertainty, from 0 to 1, which low scores raise.
- `refresh` is a template update, and `anchor` is the initial template.
- `follow` is a correction of the motion model, and is unrelated to follow-me.
- `survey` is distractor mining, and `glide` is template matching between network runs.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from drci_ros.core.settings import Settings, define_setting

FRACTION_LIMITS = (0, 1)
LOG_ODDS_LIMITS = (-50, 50)
SLOPE_LIMITS = (0, 20)
# The approximate fraction of frames that run the network, while template matching is enabled.
NETWORK_FRAME_FRACTION = 0.7


@dataclass(frozen=True)
class ConfidenceSettings(Settings):
    """The score calibration, and the thresholds between found and lost."""

    # Hysteresis of `Result.found`.
    lose_chance: float = define_setting(
        "Calibrated probability below which the target is reported lost", 0.5, FRACTION_LIMITS
    )
    find_chance: float = define_setting(
        "Calibrated probability at which a lost target is reported found", 0.7, FRACTION_LIMITS
    )

    # Logistic calibration (Platt scaling).
    chance_slope: float = define_setting(
        "Calibration: slope from the tracker's log odds to the calibrated log odds",
        0.633,
        SLOPE_LIMITS,
    )
    chance_if_held: float = define_setting(
        "Calibration: intercept in log odds while tracking", -0.42, LOG_ODDS_LIMITS
    )
    chance_if_not_held: float = define_setting(
        "Calibration: intercept in log odds while the target is lost", -0.07, LOG_ODDS_LIMITS
    )
    chance_frames: int = define_setting(
        "Number of frames that the calibration was fitted on; 0 if it is another model's",
        0,
        (0, 10**9),
    )

    # Hysteresis of the tracking state.
    lose_score: float = define_setting(
        "Network score below which the target is declared lost", 0.1, FRACTION_LIMITS
    )
    find_score: float = define_setting(
        "Minimum network score to reacquire the target near its predicted position",
        0.1,
        FRACTION_LIMITS,
    )

    def compute_probability(self, log_odds: float, is_tracking: bool) -> float:
        """Returns the calibrated probability that the box is on the target."""
        intercept = self.chance_if_held if is_tracking else self.chance_if_not_held
        # This form of the logistic function cannot overflow.
        return (1 + math.tanh((self.chance_slope * log_odds + intercept) / 2)) / 2

    def is_found(self, probability: float, was_found: bool) -> bool:
        """Applies the hysteresis. False means that the target is reported lost."""
        return probability >= (self.lose_chance if was_found else self.find_chance)


@dataclass(frozen=True)
class LongTermSettings(ConfidenceSettings):
    """The settings of the long-term tracker, which the `fast` network uses."""

    # Local search and candidate ranking.
    window_weight: float = define_setting(
        "Weight of the cosine window, which favours cells near the crop's centre",
        0.8,
        FRACTION_LIMITS,
    )
    jump_pixels: float = define_setting(
        "Distance from the predicted position, in crop pixels, at which a candidate's ranking "
        "score halves; lower rejects distractors, higher tracks abrupt motion",
        16.0,
        (1, 1000),
    )
    doubt_reach: float = define_setting(
        "Multiple of `jump_pixels` that is added to it at a prediction uncertainty of 1",
        3.5,
        (0, 100),
    )
    narrow_doubt: float = define_setting(
        "Prediction uncertainty (0 to 1; low network scores raise it) below which the narrow "
        "search crop is used",
        0.35,
        FRACTION_LIMITS,
    )
    doubt_zoom: float = define_setting(
        "Fraction by which the search region grows at a prediction uncertainty of 1", 0.4, (0, 2)
    )
    distractor_penalty: float = define_setting(
        "Fraction of its score that a known distractor, seen next to the target, loses",
        0.9,
        FRACTION_LIMITS,
    )
    sure_score: float = define_setting(
        "Network score from which a measurement has full confidence and adds no prediction "
        "uncertainty",
        0.5,
        (0.01, 1),
    )
    size_penalty: float = define_setting(
        "Ranking penalty on a candidate's change in log width and log height", 1.0, (0, 5)
    )

    # Motion model.
    size_rate: float = define_setting(
        "Gain of the box size update at a network score of 1", 0.67, FRACTION_LIMITS
    )
    size_correction: float = define_setting(
        "Fraction of the network's size and position bias, measured on the first frame, that is "
        "removed from later boxes",
        0.5,
        FRACTION_LIMITS,
    )
    velocity_rate: float = define_setting(
        "Gain of the velocity update at full confidence", 0.4, FRACTION_LIMITS
    )
    velocity_lead: float = define_setting(
        "Fraction of the estimated velocity that the position prediction applies",
        0.75,
        FRACTION_LIMITS,
    )
    follow_score: float = define_setting(
        "Network score below which the measurement is rejected and the box coasts on its "
        "prediction",
        0.1,
        FRACTION_LIMITS,
    )

    # Template update.
    refresh_score: float = define_setting(
        "Network score above which the template may be updated", 0.4, FRACTION_LIMITS
    )
    refresh_frames: int = define_setting(
        "Minimum number of frames that run the network between template updates", 5, (1, 1000)
    )
    refresh_rate: float = define_setting(
        "Weight of a new view in the template's moving average", 0.5, FRACTION_LIMITS
    )
    anchor_weight: float = define_setting(
        "Weight of the initial template against the moving average; higher resists drift, lower "
        "adapts to appearance changes",
        0.55,
        FRACTION_LIMITS,
    )

    # Verification and redetection.
    survey_frames: int = define_setting(
        "Maximum number of frames between searches for distractors", 20, (2, 1000)
    )
    near_evidence: float = define_setting(
        "Log odds added for a box at the target's last known position", 4.5, LOG_ODDS_LIMITS
    )
    lose_evidence: float = define_setting(
        "Log odds below which the target is declared lost", 1.0, LOG_ODDS_LIMITS
    )
    find_evidence: float = define_setting(
        "Log odds above which a lost target is reacquired near its predicted position",
        0.0,
        LOG_ODDS_LIMITS,
    )
    return_evidence: float = define_setting(
        "Log odds above which a lost target is reacquired elsewhere, over two consecutive "
        "verifications",
        -0.7,
        LOG_ODDS_LIMITS,
    )
    refresh_evidence: float = define_setting(
        "Log odds above which the template may be updated", 2.5, LOG_ODDS_LIMITS
    )

    # Crops.
    crop_scale: float = define_setting(
        "Size of the cropped region, relative to the size in the network's geometry", 0.95, (0.5, 2)
    )
    squaring: float = define_setting(
        "Aspect ratio normalisation of crops: 0 keeps the box's shape, 1 makes it square",
        0.5,
        FRACTION_LIMITS,
    )

    # Template matching.
    glide_match: float = define_setting(
        "Normalised cross-correlation with the previous box's pixels above which template "
        "matching replaces the network; it rises for each further frame, and 1 disables it",
        0.8,
        FRACTION_LIMITS,
    )


@dataclass(frozen=True)
class SiamFcSettings(ConfidenceSettings):
    """The paper's post-processing, with the values that F-SiamFC++ uses on drone video."""

    chance_slope: float = define_setting(
        "Calibration: slope from the tracker's log odds to the calibrated log odds",
        1.321,
        SLOPE_LIMITS,
    )
    chance_if_held: float = define_setting(
        "Calibration: intercept in log odds while tracking", 2.37, LOG_ODDS_LIMITS
    )
    chance_if_not_held: float = define_setting(
        "Calibration: intercept in log odds while the target is lost", 1.07, LOG_ODDS_LIMITS
    )

    # This network's score is multiplied by centredness, so it is lower than that of `fast`.
    lose_score: float = define_setting(
        "Network score below which the target is declared lost", 0.2, FRACTION_LIMITS
    )
    find_score: float = define_setting(
        "Minimum network score to reacquire the target near its predicted position",
        0.3,
        FRACTION_LIMITS,
    )

    size_penalty: float = define_setting(
        "Ranking penalty on a candidate's change in scale and aspect ratio", 0.0541376, (0, 5)
    )
    window_weight: float = define_setting(
        "Weight of the cosine window in a cell's ranking score", 0.2315323, FRACTION_LIMITS
    )
    size_rate: float = define_setting(
        "Gain of the box size update at a network score of 1", 0.5249642, FRACTION_LIMITS
    )


TrackingSettings = LongTermSettings | SiamFcSettings


def get_settings_class(network_name: str) -> type[TrackingSettings]:
    return SiamFcSettings if network_name == "paper" else LongTermSettings


def parse_tracking_settings(
    network_name: str, values: Mapping[str, Any], *, counts_matched_frames: bool
) -> TrackingSettings:
    """Returns the settings that a model file or a checkpoint stores as `values`.

    Args:
        counts_matched_frames: Whether the stored `refresh_frames` includes the frames that use
            template matching, as in older formats. It is then converted to network frames.
    """
    settings = get_settings_class(network_name)(**values)
    # A file without `glide_match` was tuned with the network running on every frame.
    is_affected = counts_matched_frames and values.get("glide_match", 1) < 1
    if is_affected and isinstance(settings, LongTermSettings) and "refresh_frames" in values:
        network_frame_count = round(NETWORK_FRAME_FRACTION * settings.refresh_frames)
        return replace(settings, refresh_frames=network_frame_count)
    return settings
