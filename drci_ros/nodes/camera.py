"""The node `drci_camera`: publishes a live stream, or plays a video once. See docs/cameras.md."""

import sys
from pathlib import Path

from rclpy.node import Node

from drci_ros.images.runtime import configure_image_processing
from drci_ros.images.video import open_frame_source
from drci_ros.nodes.capture.live import LiveCamera
from drci_ros.nodes.capture.playback import VideoPlayback
from drci_ros.nodes.common.parameters import declare_settings
from drci_ros.nodes.common.process import run_node
from drci_ros.nodes.common.settings import CameraSettings
from drci_ros.nodes.common.transport import IMAGE_PUBLISHER_PROFILE, get_transport_environment
from drci_ros.simulation.scene import SyntheticScene
from drci_ros.simulation.settings import SceneSettings
from drci_ros.streams.source import parse_live_source


class CameraNode(Node):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("drci_camera")
        configure_image_processing()
        settings = declare_settings(self, CameraSettings)
        scene_settings = declare_settings(self, SceneSettings)
        self._live_camera = None
        if live_source := parse_live_source(settings.source, settings.source_options):
            self._live_camera = LiveCamera(self, settings, live_source)
            return
        if path := settings.source.strip():
            frame_source = open_frame_source(Path(path))
            timed_frames = frame_source.read_timed_frames(self._log_warning)
        else:
            scene = SyntheticScene(scene_settings)
            timed_frames = ((frame, index / scene.frame_rate) for index, frame in enumerate(scene))
        self._playback = VideoPlayback(self, settings, timed_frames)

    def _log_warning(self, message: str) -> None:
        self.get_logger().warning(message)

    def close(self) -> None:
        if self._live_camera:
            self._live_camera.close()


def main() -> int:
    return run_node(CameraNode, get_transport_environment(IMAGE_PUBLISHER_PROFILE))


if __name__ == "__main__":
    sys.exit(main())
