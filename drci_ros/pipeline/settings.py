"""Settings of the tracker node's pipeline. This module imports no large library."""

from dataclasses import dataclass

from drci_ros.core.settings import Settings, Tuning, define_setting


@dataclass(frozen=True)
class LensSettings(Settings):
    field_of_view: float = define_setting(
        "Horizontal field of view in degrees, used without a calibrated camera_info; 0 if unknown",
        0.0,
        (0, 170),
        tuning=Tuning.NOT_WHILE_FOLLOWING,
    )


@dataclass(frozen=True)
class HistorySettings(Settings):
    history_seconds: float = define_setting(
        "Maximum age of a frame when the box drawn on it arrives", 2.5, (0, 30)
    )
    history_megabytes: int = define_setting(
        "Memory limit for past frames; above it they are downscaled, then some are dropped",
        48,
        (0, 4096),
    )


@dataclass(frozen=True)
class CandidateSettings(Settings):
    auto_start_class: str = define_setting(
        "Class id of a detector's candidates; an idle tracker starts on the best one. Empty for "
        "no automatic start",
        "",
    )
