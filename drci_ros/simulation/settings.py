"""Settings of the built-in scene and the simulator. This module imports no large library."""

from dataclasses import dataclass

from drci_ros.core.settings import Settings, define_setting


@dataclass(frozen=True)
class SceneSettings(Settings):
    width: int = define_setting("Width of the built-in scene in pixels", 1280, (160, 4096))
    height: int = define_setting("Height of the built-in scene in pixels", 720, (120, 2304))
    rate: float = define_setting("Frame rate of the built-in scene in Hz", 30.0, (1, 120))
    seconds: float = define_setting("Duration of the built-in scene in seconds", 10.0, (1, 86400))

    @property
    def frame_count(self) -> int:
        return round(self.rate * self.seconds)


@dataclass(frozen=True)
class SimulatorSettings(Settings):
    stage: str = define_setting(
        "The scenario: a red car on a road, or a walking person", "road", choices=("road", "walk")
    )
    latency: float = define_setting(
        "Seconds from a simulated frame's capture to its arrival", 0.1, (0, 1)
    )
    box: str = define_setting(
        "x,y,w,h to track in the first frame; empty for the scenario's target", ""
    )
    wait_for_info: bool = define_setting("Also wait for a subscriber to camera_info", False)
