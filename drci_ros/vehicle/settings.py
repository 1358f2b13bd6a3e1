"""Settings of the velocity gate and the MAVROS bridge.

Launch files import this module, so it must not import pymavlink.
"""

from dataclasses import dataclass

from drci_ros.core.settings import Settings, Tuning, define_setting


@dataclass(frozen=True)
class VelocityGateSettings(Settings):
    speed_limit: float = define_setting(
        "Maximum horizontal speed of any setpoint, in m/s",
        5.0,
        (0.2, 15),
        tuning=Tuning.UPPER_LIMIT,
    )
    climb_limit: float = define_setting(
        "Maximum climb or descent rate, in m/s", 1.0, (0.1, 5), tuning=Tuning.UPPER_LIMIT
    )
    yaw_rate_limit: float = define_setting(
        "Maximum yaw rate of the vehicle, in deg/s", 120.0, (1, 120), tuning=Tuning.UPPER_LIMIT
    )


@dataclass(frozen=True)
class MavrosSettings(VelocityGateSettings):
    mavros_namespace: str = define_setting("Namespace of the MAVROS topics and services", "mavros")
    simulated_link: bool = define_setting(
        "Declares that MAVROS leads to a simulator, which allows use_sim_time and simulated data",
        False,
    )
