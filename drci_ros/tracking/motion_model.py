"""Predicts the target's position: frame timing, constant velocity, and a prior while it is lost.

"Target size" is the geometric mean of the box's width and height.
"""

import math

from drci_ros.core.boxes import Box
from drci_ros.inference.tracking_settings import LongTermSettings
from drci_ros.tracking.camera_motion import CameraShift
from drci_ros.tracking.zoom import Zoom

# Frame timing.
DEFAULT_FRAME_PERIOD_SECONDS = 0.0333
MAX_FRAME_GAP_SECONDS = 1.0  # After a longer gap, the last velocity has no predictive value.
MAX_STAMP_JITTER_SECONDS = 0.05

# Constant-velocity model. A smoothing rate is the weight of each new sample in a moving average.
MIN_BOX_SIDE_PIXELS = 5.0
MEAN_SIZE_TIME_CONSTANT_SECONDS = 0.7
COASTING_VELOCITY_DECAY_RATE = 0.1  # Per frame without a measurement.
INITIAL_UNCERTAINTY = 0.6  # While the velocity is unknown.
UNCERTAINTY_SMOOTHING_RATE = 0.3
PERIOD_SMOOTHING_RATE = 0.2
LATE_FRAME_PERIODS = 1.2  # A longer interval, in mean frame periods, raises the uncertainty.

# Gaussian position prior around the last known position.
INITIAL_SIGMA_TARGET_SIZES = 0.45
SIGMA_GROWTH_TARGET_SIZES_PER_SECOND = 1.5

# Distance gate: a more distant box cannot be the target.
INITIAL_GATE_TARGET_SIZES = 2.5
GATE_GROWTH_FRAME_WIDTHS_PER_SECOND = 0.75
MAX_RECENT_AGE_SECONDS = 0.5
# From this age, a box at the last known position needs the same confirmation as any other.
MIN_STALE_AGE_SECONDS = 3.0


class FrameClock:
    """Derives the interval between frames from camera stamps, which may be missing or irregular."""

    def __init__(self, stamp: float | None) -> None:
        self._stamp = stamp
        self._period_seconds = DEFAULT_FRAME_PERIOD_SECONDS

    def advance_to_stamp(self, stamp: float | None) -> float:
        """Returns the seconds since the previous frame; infinity after a long gap or a jump back.

        For a missing, repeated or slightly earlier `stamp`, it returns the previous interval.
        """
        previous_stamp, self._stamp = self._stamp, stamp
        if stamp is None or previous_stamp is None:
            return self._period_seconds
        # Rounding makes the result independent of the clock's epoch.
        gap_seconds = round(stamp - previous_stamp, 4)
        if not -MAX_STAMP_JITTER_SECONDS <= gap_seconds <= MAX_FRAME_GAP_SECONDS:
            return math.inf
        if gap_seconds > 0:
            self._period_seconds = gap_seconds
        return self._period_seconds


class MotionModel:
    """A constant-velocity model of the box, with camera motion compensation.

    The velocity is relative to the background, in pixels per mean frame period.

    Attributes:
        box: The current estimate. Its centre is inside the image, and it is no larger.
        prediction_uncertainty: From 0 for a reliable prediction to 1 for an unreliable one.
    """

    box: Box
    prediction_uncertainty: float
    _velocity: tuple[float, float]

    def __init__(self, box: Box, image_size: tuple[int, int], settings: LongTermSettings) -> None:
        self.image_size = image_size
        self._settings = settings
        self._mean_period_seconds: float | None = None
        self._elapsed_periods = 1.0
        self.reset_to_box(box)

    def reset_to_box(self, box: Box) -> None:
        self._set_box(*box.centre, box.w, box.h)
        # Where the centre would be if the target had not moved relative to the background.
        self._stationary_centre = box.centre
        # The moving geometric means of the width and the height, relative to those of `box`.
        self._size_ratios = (1.0, 1.0)
        self._reset_velocity()

    def restore_mean_size(self) -> None:
        """Undoes the recent change of size. An occlusion shrinks the box to the visible part."""
        ratio_x, ratio_y = self._size_ratios
        self._set_box(*self.box.centre, self.box.w * max(ratio_x, 1), self.box.h * max(ratio_y, 1))
        self._size_ratios = (1.0, 1.0)

    def set_image_size(self, size: tuple[int, int]) -> None:
        """Scales the box and the velocity to a new resolution of the same view."""
        scale_x, scale_y = size[0] / self.image_size[0], size[1] / self.image_size[1]
        self._velocity = (self._velocity[0] * scale_x, self._velocity[1] * scale_y)
        self.box = self.box.scale_to_resolution(self.image_size, size)
        self.image_size = size

    def apply_zoom(self, zoom: Zoom) -> None:
        self._velocity = (self._velocity[0] * zoom.factor, self._velocity[1] * zoom.factor)
        box = zoom.transform_box(self.box, self.image_size)
        self._set_box(*box.centre, box.w, box.h)

    def predict_box(self, camera_shift: tuple[float, float], elapsed_seconds: float) -> None:
        """Moves `box` to the target's expected position after `elapsed_seconds`."""
        if elapsed_seconds > MAX_FRAME_GAP_SECONDS:
            self._reset_velocity()
        else:
            period = self._mean_period_seconds or elapsed_seconds
            self._elapsed_periods = elapsed_seconds / period
            self._mean_period_seconds = period + PERIOD_SMOOTHING_RATE * (elapsed_seconds - period)
            # The target's motion during dropped frames was not observed.
            self.prediction_uncertainty = max(
                self.prediction_uncertainty,
                INITIAL_UNCERTAINTY * (1 - LATE_FRAME_PERIODS / self._elapsed_periods),
            )
        decay = math.exp(-elapsed_seconds / MEAN_SIZE_TIME_CONSTANT_SECONDS)
        self._size_ratios = (self._size_ratios[0] ** decay, self._size_ratios[1] ** decay)
        x, y = self.box.centre
        x, y = self._stationary_centre = x + camera_shift[0], y + camera_shift[1]
        gain = self._settings.velocity_lead * self._elapsed_periods
        self._set_box(x + gain * self._velocity[0], y + gain * self._velocity[1], *self.box[2:])

    def apply_measurement(self, measured_box: Box, score: float, frame_count: int = 1) -> None:
        """Corrects the state with gains that rise with `score`. Below `follow_score`, it coasts.

        Args:
            frame_count: Frames since the size was last measured. The size gain compounds over them.
        """
        settings = self._settings
        confidence = min(score / settings.sure_score, 1)
        self.prediction_uncertainty += UNCERTAINTY_SMOOTHING_RATE * (
            1 - confidence - self.prediction_uncertainty
        )
        if score < settings.follow_score:
            self._velocity = _interpolate_vectors(
                self._velocity, (0, 0), COASTING_VELOCITY_DECAY_RATE
            )
            return
        size_gain = 1 - (1 - settings.size_rate * score) ** frame_count
        w = _interpolate_side(self.box.w, measured_box.w, size_gain)
        h = _interpolate_side(self.box.h, measured_box.h, size_gain)
        self._size_ratios = (
            self._size_ratios[0] * self.box.w / w,
            self._size_ratios[1] * self.box.h / h,
        )
        self._set_box(*measured_box.centre, w, h)
        x, y = self.box.centre
        measured_velocity = (
            (x - self._stationary_centre[0]) / self._elapsed_periods,
            (y - self._stationary_centre[1]) / self._elapsed_periods,
        )
        # A short interval gives a noisy velocity, so it lowers the gain.
        velocity_gain = settings.velocity_rate * confidence * min(self._elapsed_periods, 1)
        self._velocity = _interpolate_vectors(self._velocity, measured_velocity, velocity_gain)

    def _reset_velocity(self) -> None:
        self._velocity = (0.0, 0.0)
        self.prediction_uncertainty = INITIAL_UNCERTAINTY

    def _set_box(self, centre_x: float, centre_y: float, w: float, h: float) -> None:
        width, height = float(self.image_size[0]), float(self.image_size[1])
        centre_x, centre_y = min(max(centre_x, 0.0), width), min(max(centre_y, 0.0), height)
        self.box = Box.from_centre(centre_x, centre_y, min(w, width), min(h, height))


class LastKnownPosition:
    """The last box at which the target was tracked, as a prior on its current position.

    Attributes:
        box: That box, moved with the background since then.
        image_box: That box, fixed in the image, where a gimbal or a pilot would hold the target.
        age_seconds: The time since then.
        has_scene_cut: Whether a scene cut has occurred since then.
        is_occluded: Whether the score of that box was low, as it is behind an occluder.
    """

    def __init__(self, box: Box, *, is_occluded: bool = False) -> None:
        self.box = self.image_box = box
        self.age_seconds = 0.0
        self.has_scene_cut = False
        self.is_occluded = is_occluded

    @property
    def is_recent(self) -> bool:
        return self.age_seconds < MAX_RECENT_AGE_SECONDS and not self.has_scene_cut

    @property
    def is_stale(self) -> bool:
        return self.age_seconds > MIN_STALE_AGE_SECONDS

    def advance_frame(self, shift: CameraShift, elapsed_seconds: float) -> None:
        x, y, w, h = self.box
        self.box = Box(x + shift.x, y + shift.y, w, h)
        self.age_seconds += elapsed_seconds
        self.has_scene_cut |= shift.is_scene_cut

    def set_size(self, w: float, h: float) -> None:
        self.box = Box.from_centre(*self.box.centre, w, h)

    def compute_proximity(self, box: Box, sigma: float | None = None) -> float:
        """Returns a Gaussian of the distance to `box`, from 1 down to 0. A scene cut halves it.

        Args:
            sigma: The standard deviation in target sizes. By default it grows with `age_seconds`.
        """
        x, y = box.centre
        centres = [self.box.centre, self.image_box.centre] if self.is_recent else [self.box.centre]
        # The neighbours of an elongated target can be closer along its short axis.
        stretch = (self.box.w / self.box.h) ** 0.25
        distance = min(
            math.hypot((x - last_x) / stretch, (y - last_y) * stretch) for last_x, last_y in centres
        )
        sigma_pixels = self._target_size * (
            sigma
            or INITIAL_SIGMA_TARGET_SIZES + SIGMA_GROWTH_TARGET_SIZES_PER_SECOND * self.age_seconds
        )
        return math.exp(-((distance / sigma_pixels) ** 2) / 2) / (1 + self.has_scene_cut)

    def is_outside_gate(self, box: Box, frame_width: int) -> bool:
        """Whether the target cannot have moved as far as `box`. It applies while `is_recent`."""
        max_distance = (
            INITIAL_GATE_TARGET_SIZES * self._target_size
            + GATE_GROWTH_FRAME_WIDTHS_PER_SECOND * frame_width * self.age_seconds
        )
        return self.is_recent and math.dist(box.centre, self.box.centre) > max_distance

    @property
    def _target_size(self) -> float:
        return math.sqrt(self.box.w * self.box.h)


def _interpolate_side(side: float, measured_side: float, gain: float) -> float:
    """Interpolates geometrically. The result does not shrink below `MIN_BOX_SIDE_PIXELS`."""
    return max(side * math.pow(measured_side / side, gain), min(side, MIN_BOX_SIDE_PIXELS))


def _interpolate_vectors(
    start: tuple[float, float], end: tuple[float, float], fraction: float
) -> tuple[float, float]:
    return start[0] + fraction * (end[0] - start[0]), start[1] + fraction * (end[1] - start[1])
