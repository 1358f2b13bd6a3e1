"""Playback settings, shared by the bag commands and the player node."""

from dataclasses import dataclass

from drci_ros.core.errors import SettingError
from drci_ros.core.settings import Settings, define_setting

TIME_RANGE_SECONDS = (0, 10**10)


@dataclass(frozen=True)
class PlaybackRange(Settings):
    """The image topic and the time range to play."""

    topic: str = define_setting("The image topic; empty selects the only camera", "")
    start: float = define_setting(
        "Start time, in seconds after the bag's first image", 0.0, TIME_RANGE_SECONDS
    )
    end: float = define_setting(
        "End time, in seconds after the first image; 0 plays to the end", 0.0, TIME_RANGE_SECONDS
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if 0 < self.end <= self.start:
            raise SettingError(f"end ({self.end:g}) must be greater than start ({self.start:g})")


@dataclass(frozen=True)
class InitSettings(Settings):
    """The source of the boxes and clicks that initialise tracks, and of the candidates."""

    box: str = define_setting(
        "x,y,w,h of the target in the first frame played; empty uses the bag's boxes", ""
    )
    box_topic: str = define_setting(
        "The Detection2D topic that selects targets; empty uses init_box", ""
    )
    point: str = define_setting("x,y of a click on the target, instead of box", "")
    point_topic: str = define_setting("The PointStamped topic of clicks; empty uses init_point", "")
    candidates_topic: str = define_setting(
        "A detector's Detection2DArray topic, or none; empty uses drci_tracker/candidates", ""
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.box and self.point:
            raise SettingError("set either box or point, not both")
