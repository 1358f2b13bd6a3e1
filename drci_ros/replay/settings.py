"""The options that are specific to `drci replay`."""

from dataclasses import dataclass

from drci_ros.core.errors import SettingError
from drci_ros.core.settings import Settings, define_setting


@dataclass(frozen=True)
class ReplaySettings(Settings):
    truth: str = define_setting(
        "A ground truth topic or file, or none; empty uses the ground_truth topic", ""
    )
    budget: float = define_setting(
        "Simulated processing time per frame, in ms; 0 drops no frames", 0.0, (0, 10**4)
    )
    recorded: bool = define_setting(
        "Evaluate the bag's recorded detections instead of running the tracker", False
    )
    recorded_topic: str = define_setting("Evaluate the detections recorded on this topic", "")

    @property
    def runs_tracker(self) -> bool:
        return not (self.recorded or self.recorded_topic)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.budget and not self.runs_tracker:
            raise SettingError("budget cannot be combined with recorded or recorded_topic")
