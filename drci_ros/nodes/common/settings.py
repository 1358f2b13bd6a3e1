"""The nodes' own settings, and the settings classes that each node declares. Imports no rclpy."""

from dataclasses import dataclass

from drci_ros.bags.settings import InitSettings, PlaybackRange
from drci_ros.console.settings import ConsoleSettings
from drci_ros.control.settings import (
    FollowSettings,
    GimbalSettings,
    LineOfSightSettings,
    LocatorSettings,
)
from drci_ros.core.redaction import redact_source, redact_value
from drci_ros.core.settings import Settings, Tuning, define_setting
from drci_ros.inference.settings import ModelOptions
from drci_ros.mavlink.settings import MavlinkSettings
from drci_ros.pipeline.settings import CandidateSettings, HistorySettings, LensSettings
from drci_ros.recording.settings import RecorderSettings
from drci_ros.simulation.settings import SceneSettings, SimulatorSettings
from drci_ros.vehicle.settings import MavrosSettings


@dataclass(frozen=True)
class TrackerNodeSettings(Settings):
    image_reliability: str = define_setting(
        "Reliability of the image subscription; auto is reliable if every publisher is",
        "auto",
        choices=("auto", "reliable", "best_effort"),
    )
    image_timeout: float = define_setting(
        "Seconds without an image before the node reports the cause",
        2.0,
        (0.1, 600),
        tuning=Tuning.ALWAYS,
    )
    debug_width: int = define_setting(
        "Maximum width of the debug image in pixels; wider images are scaled down",
        1280,
        (160, 16384),
        tuning=Tuning.ALWAYS,
    )


@dataclass(frozen=True)
class CameraSettings(Settings):
    source: str = define_setting(
        "A video file, an image directory, a stream URL, a V4L2 device or a GStreamer pipeline; "
        "empty for the built-in scene",
        "",
        redact=redact_source,
    )
    box: str = define_setting(
        "x,y,w,h of a target in the first frame, sent to the tracker; empty for none", ""
    )
    wait_for_info: bool = define_setting("Also wait for a subscriber to camera_info", False)
    frame_id: str = define_setting("The frame_id in the image headers", "camera_optical_frame")
    calibration: str = define_setting(
        "A ROS or OpenCV calibration file, for camera_info; empty for none", ""
    )
    source_timeout: float = define_setting(
        "Seconds without a frame before a live source is reopened", 2.0, (0.1, 600)
    )
    source_max_lag: float = define_setting(
        "Maximum lag of a live frame in seconds, above which it is dropped; 0 for no limit",
        0.1,
        (0, 10),
    )
    source_options: str = define_setting(
        "FFmpeg's options for a live source, as name=value pairs separated by spaces",
        "",
        redact=redact_value,
    )
    decoder: str = define_setting(
        "A hardware decoder or device type for a live source; empty for the software decoder", ""
    )
    decoder_threads: int = define_setting(
        "Threads that decode a live source; each extra thread adds one frame of latency", 1, (1, 16)
    )


@dataclass(frozen=True)
class TransformSettings(Settings):
    tf_scope: str = define_setting(
        "Where TF is published: on tf in the namespace of vehicle_attitude, on /tf, or nowhere",
        "vehicle",
        choices=("vehicle", "global", "none"),
    )


@dataclass(frozen=True)
class PlayerSettings(Settings):
    bag: str = define_setting("A ROS 2 bag directory, or an .mcap, .db3 or ROS 1 .bag file", "")
    speed: float = define_setting("Playback speed as a multiple of real time", 1.0, (0.01, 1000))
    every_frame: bool = define_setting(
        "Pause playback after each image until the tracker has published its result", False
    )


# By node name, without the `drci_` prefix. One parameter file can serve all of the nodes.
NODE_SETTINGS: dict[str, tuple[type[Settings], ...]] = {
    "camera": (CameraSettings, SceneSettings),
    "follow": (FollowSettings, LineOfSightSettings),
    "gimbal": (LineOfSightSettings, GimbalSettings),
    "locator": (LocatorSettings, LineOfSightSettings, TransformSettings),
    "mavlink": (MavlinkSettings,),
    "mavros": (MavrosSettings,),
    "player": (PlayerSettings, PlaybackRange, InitSettings, CandidateSettings),
    "recorder": (RecorderSettings,),
    "simulator": (SimulatorSettings, SceneSettings),
    "tracker": (
        ModelOptions,
        TrackerNodeSettings,
        HistorySettings,
        LensSettings,
        CandidateSettings,
        ConsoleSettings,
    ),
}
