"""Recent attitudes and positions, interpolated at a frame's capture time."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from types import ModuleType

import numpy as np

from drci_ros.control.gimbal_angles import GimbalAngleDecoder
from drci_ros.core.arrays import FloatArray
from drci_ros.core.rotations import (
    FloatOrArray,
    Quaternion,
    Vector3,
    convert_quaternion_to_euler,
    rotate_in_plane,
    wrap_angle,
)
from drci_ros.core.time import DEFAULT_WATCHDOG_TIMEOUT_SECONDS, ClockReading, Watchdog

HISTORY_DURATION_SECONDS = 3.0
MAX_SAMPLE_COUNT = 400
MIN_SAMPLE_INTERVAL_SECONDS = HISTORY_DURATION_SECONDS / MAX_SAMPLE_COUNT
# Autopilots report at 4 or 5 Hz until a higher rate is requested.
TELEMETRY_TIMEOUT_SECONDS = 0.27
# A stream of 10 Hz or more has this many samples within FAST_STREAM_SECONDS. It gets the shorter
# default timeout, which leaves time for a read and a control cycle within the 300 ms of a stop.
FAST_STREAM_SAMPLE_COUNT = 4
FAST_STREAM_SECONDS = 0.35
FINITE_DIFFERENCE_SECONDS = 0.07


class StateHistory:
    """Timestamped 3-vectors, with linear interpolation and brief linear extrapolation.

    Args:
        wrap_difference: Applied to the difference between consecutive samples. With `wrap_angle`,
            angles are unwrapped and interpolate correctly across pi.
    """

    def __init__(self, wrap_difference: Callable[[float], float] = float) -> None:
        self.watchdog = Watchdog(TELEMETRY_TIMEOUT_SECONDS)
        self._wrap_difference = wrap_difference
        self._stamps: list[float] = []
        self._values: list[Vector3] = []
        self._cached_rates: Vector3 | None = None

    @property
    def last_sample(self) -> Vector3:
        """The newest values; zeros if there are none."""
        return self._values[-1] if self._values else (0.0, 0.0, 0.0)

    @property
    def stamps(self) -> Sequence[float]:
        """The samples' stamps, in increasing order."""
        return self._stamps

    @property
    def last_interval_seconds(self) -> float:
        """The time between the two newest samples; 0 if there are fewer."""
        return self._stamps[-1] - self._stamps[-2] if len(self._stamps) > 1 else 0.0

    def add_sample(self, stamp: float, values: Sequence[float], now: ClockReading) -> None:
        """Ignores non-finite `values`, and a `stamp` that is stale or from another clock.

        A zero `stamp` means `now`.
        """
        stamp, stamps = stamp or now.ros_seconds, self._stamps
        x, y, z = values
        is_recent = abs(now.ros_seconds - stamp) < TELEMETRY_TIMEOUT_SECONDS
        if not (is_recent and math.isfinite(math.hypot(x, y, z))):
            return
        self.watchdog.feed(now.monotonic_seconds)
        interval_seconds = stamp - stamps[-1] if stamps else math.inf
        if not -TELEMETRY_TIMEOUT_SECONDS < interval_seconds < HISTORY_DURATION_SECONDS:
            stamps.clear()
            self._values.clear()
        elif interval_seconds < MIN_SAMPLE_INTERVAL_SECONDS:
            return
        else:
            (x0, y0, z0), wrap = self._values[-1], self._wrap_difference
            x, y, z = x0 + wrap(x - x0), y0 + wrap(y - y0), z0 + wrap(z - z0)
        if len(stamps) == MAX_SAMPLE_COUNT:
            del stamps[0], self._values[0]
        stamps.append(stamp)
        self._values.append((x, y, z))
        self._cached_rates = None
        is_fast = (
            len(stamps) >= FAST_STREAM_SAMPLE_COUNT
            and stamp - stamps[-FAST_STREAM_SAMPLE_COUNT] < FAST_STREAM_SECONDS
        )
        self.watchdog.timeout_seconds = (
            DEFAULT_WATCHDOG_TIMEOUT_SECONDS if is_fast else TELEMETRY_TIMEOUT_SECONDS
        )

    def interpolate_at(self, time: float) -> Vector3:
        """Returns zeros if there is no sample, and the oldest sample for any earlier `time`."""
        stamps = self._stamps
        if not stamps:
            return 0.0, 0.0, 0.0
        if time > stamps[-1]:
            (x, y, z), (x_rate, y_rate, z_rate) = self._values[-1], self.compute_rates()
            horizon = min(time - stamps[-1], TELEMETRY_TIMEOUT_SECONDS)
            return x + x_rate * horizon, y + y_rate * horizon, z + z_rate * horizon
        index = bisect_right(stamps, time)
        if not 0 < index < len(stamps):
            return self._values[-1 if index else 0]
        (x0, y0, z0), (x1, y1, z1) = self._values[index - 1], self._values[index]
        weight = (time - stamps[index - 1]) / (stamps[index] - stamps[index - 1])
        return x0 + weight * (x1 - x0), y0 + weight * (y1 - y0), z0 + weight * (z1 - z0)

    def compute_rates(self) -> Vector3:
        """Returns the time derivative at the newest sample, as a backward difference."""
        if self._cached_rates is None:
            step = FINITE_DIFFERENCE_SECONDS
            x0, y0, z0 = self.interpolate_at(self._stamps[-1] - step)
            x1, y1, z1 = self._values[-1]
            self._cached_rates = (x1 - x0) / step, (y1 - y0) / step, (z1 - z0) / step
        return self._cached_rates

    def build_table(self, start_time: float) -> FloatArray:
        """Returns rows of times, x, y and z, on which np.interp equals `interpolate_at`.

        The table covers all times from `start_time`.
        """
        end_time = (self._stamps[-1] if self._stamps else start_time) + TELEMETRY_TIMEOUT_SECONDS
        index = max(bisect_right(self._stamps, start_time) - 1, 0)
        columns = zip(*self._values[index:], self.interpolate_at(end_time), strict=True)
        return np.array([[*self._stamps[index:], end_time], *columns])


class AttitudeHistory:
    """Yaw, pitch and roll of the vehicle and the gimbal.

    The gimbal's angles are relative to the vehicle's heading and to the horizon. Directions in the
    camera's frame use the image's body axes: forward, left and up.

    Args:
        is_inverted: Whether the image is upside down.
        fixed_mount_pitch: The pitch of a fixed camera relative to the body; None with a gimbal.
    """

    def __init__(self, is_inverted: bool, fixed_mount_pitch: float | None = None) -> None:
        self.gimbal = StateHistory(wrap_angle)
        self.vehicle = StateHistory(wrap_angle)
        self.fixed_mount_pitch = fixed_mount_pitch
        self._is_inverted = is_inverted
        self._angle_decoder = GimbalAngleDecoder()

    def add_gimbal_attitude(self, stamp: float, rotation: Quaternion, now: ClockReading) -> None:
        self.gimbal.add_sample(stamp, self._angle_decoder.decode_rotation(rotation), now)

    def add_vehicle_attitude(self, stamp: float, rotation: Quaternion, now: ClockReading) -> None:
        self.vehicle.add_sample(stamp, convert_quaternion_to_euler(rotation), now)

    def rotate_to_world(self, time: float, directions: Sequence[Vector3]) -> list[Vector3]:
        """Rotates `directions` from the camera's frame at `time`."""
        vehicle, gimbal = self.vehicle.interpolate_at(time), self.gimbal.interpolate_at(time)
        return [self._rotate_direction(item, vehicle, gimbal, math) for item in directions]

    def build_angle_tables(self, start_time: float) -> list[FloatArray]:
        """Returns the tables, as from `build_table`, of the angles that orient the camera."""
        vehicle_table = self.vehicle.build_table(start_time)
        if self.fixed_mount_pitch is not None:
            return [vehicle_table]
        return [vehicle_table[:2], self.gimbal.build_table(start_time)]

    def rotate_samples_to_world(
        self, times: FloatArray, directions: FloatArray, angle_tables: list[FloatArray]
    ) -> FloatArray:
        """Rotates `directions` (3, N) at `times` (M, N). Returns the shape (3, M, N).

        The result is in single precision, for which NumPy vectorises the sine and cosine.
        """
        angles = [
            [np.interp(times, table[0], row).astype(np.float32) for row in table[1:]]
            for table in angle_tables
        ]
        components = list(directions.astype(np.float32))
        return np.array(self._rotate_direction(components, angles[0], angles[-1], np))

    def _rotate_direction(
        self,
        direction: Sequence[FloatOrArray],
        vehicle_angles: Sequence[FloatOrArray],
        gimbal_angles: Sequence[FloatOrArray],
        trigonometry: ModuleType,
    ) -> tuple[FloatOrArray, FloatOrArray, FloatOrArray]:
        """With a gimbal, only the yaw of `vehicle_angles` is read."""
        x, y, z = direction
        is_rolled_over = self._angle_decoder.is_rolled_over and self.fixed_mount_pitch is None
        if self._is_inverted or is_rolled_over:
            y, z = -y, -z
        yaw = vehicle_angles[0]
        if self.fixed_mount_pitch is None:
            pan, pitch, roll = gimbal_angles
            # Applying roll before pitch avoids gimbal lock when the camera points straight down.
            z, x = rotate_in_plane(z, x, pitch, trigonometry)
            y, z = rotate_in_plane(y, z, roll, trigonometry)
            yaw = yaw + pan
        else:
            _, pitch, roll = vehicle_angles
            z, x = rotate_in_plane(z, x, self.fixed_mount_pitch)
            y, z = rotate_in_plane(y, z, roll, trigonometry)
            z, x = rotate_in_plane(z, x, pitch, trigonometry)
        x, y = rotate_in_plane(x, y, yaw, trigonometry)
        return x, y, z
