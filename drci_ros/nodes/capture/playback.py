"""Paces the frames of a source that is not live."""

import math
from collections.abc import Iterator

from rclpy.node import Node

from drci_ros.core.faults import Fault
from drci_ros.core.log_throttle import LOG_INTERVAL_SECONDS
from drci_ros.images.frame import Frame
from drci_ros.nodes.capture.publisher import CameraPublisher
from drci_ros.nodes.common.clock import read_stamp
from drci_ros.nodes.common.event_loop import get_event_loop
from drci_ros.nodes.common.process import NodeFinished
from drci_ros.nodes.common.settings import CameraSettings

SUBSCRIBER_POLL_INTERVAL_SECONDS = 0.05
MAX_PLAYBACK_LAG_SECONDS = 0.005


class VideoPlayback:
    """Plays a video, an image directory or the built-in scene once, when it has a subscriber."""

    def __init__(
        self, node: Node, settings: CameraSettings, timed_frames: Iterator[tuple[Frame, float]]
    ) -> None:
        self._node = node
        self._timed_frames = timed_frames
        self._next_frame = next(timed_frames, None)
        # The loop time that corresponds to time 0 of the video.
        self._start_time = -math.inf

        def log_warning(fault: Fault) -> None:
            node.get_logger().warning(fault.detail, throttle_duration_sec=LOG_INTERVAL_SECONDS)

        self._publisher = CameraPublisher(node, settings, log_warning, is_live=False)
        get_event_loop().call_soon(self._publish_next_frame)

    def _publish_next_frame(self) -> None:
        loop = get_event_loop()
        if not self._publisher.barrier.is_ready():
            loop.call_later(SUBSCRIBER_POLL_INTERVAL_SECONDS, self._publish_next_frame)
            return
        if self._next_frame is None:
            self._publisher.close()
            raise NodeFinished
        frame, time_seconds = self._next_frame
        # A late frame delays the following frames, so that they do not come in a burst.
        earliest_start_time = loop.time() - time_seconds - MAX_PLAYBACK_LAG_SECONDS
        self._start_time = max(self._start_time, earliest_start_time)
        self._publisher.publish_image(frame, read_stamp(self._node))
        self._next_frame = next(self._timed_frames, None)
        next_time_seconds = self._next_frame[1] if self._next_frame else time_seconds
        loop.call_at(self._start_time + next_time_seconds, self._publish_next_frame)
