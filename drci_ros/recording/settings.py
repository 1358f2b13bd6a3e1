"""The recorder node's parameters."""

from dataclasses import dataclass

from drci_ros.core.errors import SettingError
from drci_ros.core.settings import Settings, define_setting


@dataclass(frozen=True)
class RecorderSettings(Settings):
    record_folder: str = define_setting(
        "The parent directory in which each run creates a new bag", "~/drci_flights"
    )
    record_megabytes: int = define_setting(
        "Maximum size of the bag; above it, the oldest file is deleted", 4000, (10, 10**6)
    )
    record_free_megabytes: int = define_setting(
        "Free disk space at which recording stops", 500, (0, 10**9)
    )
    record_quality: int = define_setting(
        "JPEG quality, for a camera that sends raw images", 80, (1, 100)
    )
    record_rate: float = define_setting(
        "Maximum rate of still images in Hz; 0 records every image", 0.0, (0, 1000)
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.record_folder:
            raise SettingError("record_folder is empty; expected a directory path")
