"""The controllers' parameters. Angles are in degrees here, and in radians everywhere else."""

import math
from dataclasses import dataclass
from typing import Any

from drci_ros.core.errors import SettingError
from drci_ros.core.settings import Settings, Tuning, define_setting

MIN_CAMERA_DELAY_SECONDS = -1.5
MAX_CAMERA_DELAY_SECONDS = 0.6
# Margin above `min_height` for barometer drift.
HEIGHT_MARGIN_METRES = 1.0


def define_camera_delay() -> Any:
    return define_setting(
        "Latency from a frame's capture to its stamp, in seconds; negative if the stamp is too "
        "early. Used until it is measured",
        0.1,
        (MIN_CAMERA_DELAY_SECONDS, MAX_CAMERA_DELAY_SECONDS),
        tuning=Tuning.NOT_WHILE_FOLLOWING,
        is_shared=True,
    )


def define_fixed_lens() -> Any:
    return define_setting(
        "Declares that the lens never zooms, so field_of_view is always valid", False
    )


@dataclass(frozen=True)
class LineOfSightSettings(Settings):
    camera_delay: float = define_camera_delay()
    inverted: bool = define_setting("Whether the image is upside down", False)


@dataclass(frozen=True)
class GimbalSettings(Settings):
    gimbal_gain: float = define_setting(
        "Proportional gain, in deg/s per degree of error. Lower it for a gimbal with a long lag",
        4.0,
        (0.1, 20),
        tuning=Tuning.ALWAYS,
    )
    gimbal_feed_forward: float = define_setting(
        "Fraction of the target's angular velocity that is added to the rates",
        1.0,
        (0, 1),
        tuning=Tuning.ALWAYS,
    )
    max_gimbal_rate: float = define_setting(
        "Rate limit on each axis, in deg/s", 90.0, (1, 360), tuning=Tuning.UPPER_LIMIT
    )
    max_gimbal_acceleration: float = define_setting(
        "Acceleration limit on each axis, in deg/s^2. A stop ignores it",
        400.0,
        (10, 3600),
        tuning=Tuning.UPPER_LIMIT,
    )
    min_tilt: float = define_setting(
        "Lower tilt limit, in degrees above the horizon",
        -90.0,
        (-135, 90),
        tuning=Tuning.LOWER_LIMIT,
    )
    max_tilt: float = define_setting(
        "Upper tilt limit, in degrees above the horizon", 90.0, (-90, 90), tuning=Tuning.UPPER_LIMIT
    )
    min_pan: float = define_setting(
        "Right pan limit, in degrees left of the heading. -180 with max_pan 180 means no limit",
        -180.0,
        (-180, 180),
        tuning=Tuning.LOWER_LIMIT,
    )
    max_pan: float = define_setting(
        "Left pan limit, in degrees left of the heading",
        180.0,
        (-180, 180),
        tuning=Tuning.UPPER_LIMIT,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for axis in ("tilt", "pan"):
            min_angle, max_angle = getattr(self, f"min_{axis}"), getattr(self, f"max_{axis}")
            if min_angle > max_angle:
                raise SettingError(
                    f"min_{axis} is above max_{axis}: {min_angle:g} > {max_angle:g} degrees"
                )


@dataclass(frozen=True)
class MountSettings(Settings):
    mount: str = define_setting(
        "Whether the camera is on a gimbal or fixed to the airframe",
        "gimbal",
        choices=("gimbal", "fixed"),
    )
    mount_tilt: float = define_setting(
        "Tilt of a fixed camera above the body's forward axis, in degrees. Down is negative",
        0.0,
        (-80, 30),
    )
    fixed_lens: bool = define_fixed_lens()

    @property
    def fixed_mount_pitch(self) -> float | None:
        """A fixed camera's pitch relative to the body, in radians; None with a gimbal."""
        return -math.radians(self.mount_tilt) if self.mount == "fixed" else None


@dataclass(frozen=True)
class LocatorSettings(MountSettings):
    tilt_error: float = define_setting(
        "Standard deviation of the bias in the camera's pitch and roll, in degrees",
        0.7,
        (0, 10),
        tuning=Tuning.ALWAYS,
    )
    heading_error: float = define_setting(
        "Standard deviation of the bias in the camera's heading, in degrees",
        2.0,
        (0, 30),
        tuning=Tuning.ALWAYS,
    )
    height_error: float = define_setting(
        "Standard deviation of the height above home, in metres",
        0.7,
        (0.01, 100),
        tuning=Tuning.ALWAYS,
    )
    ground_slope: float = define_setting(
        "Standard deviation of the ground's slope, in metres per metre",
        0.02,
        (0, 1),
        tuning=Tuning.ALWAYS,
    )


@dataclass(frozen=True)
class FollowSettings(MountSettings):
    follow_channel: int = define_setting(
        "RC channel of the switch that enables following; 0 for none", 0, (0, 18)
    )
    max_speed: float = define_setting(
        "Horizontal speed limit, in m/s", 3.0, (0.2, 15), tuning=Tuning.UPPER_LIMIT
    )
    max_acceleration: float = define_setting(
        "Acceleration limit, in m/s^2. A stop ignores it, and the stand-off may use 2",
        2.0,
        (1, 6),
        tuning=Tuning.UPPER_LIMIT,
    )
    max_yaw_rate: float = define_setting(
        "Yaw rate limit, in deg/s", 45.0, (1, 120), tuning=Tuning.UPPER_LIMIT
    )
    # The margin outside it is in control/standoff.py.
    stand_off: float = define_setting(
        "Stand-off: the minimum horizontal distance to the target, in metres",
        5.0,
        (1, 500),
        tuning=Tuning.LOWER_LIMIT,
    )
    min_height: float = define_setting(
        "Minimum height above home and the measured ground, in metres",
        4.0,
        (2, 500),
        tuning=Tuning.LOWER_LIMIT,
    )
    follow_height: float = define_setting(
        "Height setpoint above home, in metres; 0 keeps the initial height",
        0.0,
        (0, 500),
        tuning=Tuning.NOT_WHILE_FOLLOWING,
    )
    leash: float = define_setting(
        "Geofence radius around the position where following started, in metres. "
        "Following ends in time to stop inside it",
        100.0,
        (5, 10000),
        tuning=Tuning.UPPER_LIMIT,
    )
    longest_loss: float = define_setting(
        "Timeout of the holding state, in seconds. Following then ends",
        3.0,
        (0, 30),
        tuning=Tuning.UPPER_LIMIT,
    )
    max_jump: float = define_setting(
        "Following ends if the target's position jumps by more than this, in metres",
        6.0,
        (0.5, 100),
        tuning=Tuning.UPPER_LIMIT,
    )
    size_tolerance: float = define_setting(
        "Fraction by which the ranges from box size and from depression angle may differ",
        0.3,
        (0.05, 1),
        tuning=Tuning.UPPER_LIMIT,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.follow_height < self.min_height + HEIGHT_MARGIN_METRES:
            raise SettingError(
                f"follow_height is {self.follow_height:g} m; expected 0, or at least "
                f"{HEIGHT_MARGIN_METRES:g} m above min_height ({self.min_height:g} m)"
            )
