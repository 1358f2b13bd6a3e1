"""The node `drci_player`: plays a bag's images and other tracker inputs once, and publishes /clock.

It publishes no other topic, so a flight's recorded commands never reach an aircraft.
"""

import sys
import time
from pathlib import Path
from typing import Any

import cv2
from rclpy.node import Node
from rclpy.task import Future
from rclpy.time import Time
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import Header
from std_srvs.srv import Trigger
from vision_msgs.msg import Detection2DArray

from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.image_record import ImageRecord
from drci_ros.bags.lens import insert_lens_events
from drci_ros.bags.playback import PlaybackEvent, create_playback_events
from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import InitSettings, PlaybackRange
from drci_ros.bags.tracker_inputs import (
    CameraInfoEvent,
    CandidatesEvent,
    FieldOfViewEvent,
    InitEvent,
    StopEvent,
)
from drci_ros.core.boxes import Point
from drci_ros.core.errors import ImageError, SettingError
from drci_ros.core.log_throttle import LOG_INTERVAL_SECONDS
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.nodes.common.codecs import build_message
from drci_ros.nodes.common.endpoints import create_publisher, create_subscription, flush_publisher
from drci_ros.nodes.common.event_loop import MonotonicTimer
from drci_ros.nodes.common.messages import (
    build_camera_info_message,
    build_detection_message,
    build_header,
    build_image_message,
    build_point_message,
    convert_to_byte_array,
)
from drci_ros.nodes.common.parameters import declare_settings
from drci_ros.nodes.common.process import NodeFinished, run_node
from drci_ros.nodes.common.settings import PlayerSettings
from drci_ros.nodes.common.subscriber_barrier import SubscriberBarrier
from drci_ros.nodes.common.transport import IMAGE_PUBLISHER_PROFILE, get_transport_environment
from drci_ros.pipeline.settings import CandidateSettings
from drci_ros.ros import topics
from drci_ros.ros.images import get_image_frame_id, is_compressed
from drci_ros.ros.messages import convert_stamp_to_nanoseconds, parse_camera_model
from drci_ros.ros.samples import Sample, SampleHeader

PLAYBACK_PERIOD_SECONDS = 0.002
CLOCK_PERIOD_SECONDS = 0.01
# The tracker publishes no result for an image that it rejects.
RESULT_TIMEOUT_SECONDS = 2.0
# A longer gap in the bag is skipped: the recorder was paused, or its clock was changed.
MAX_GAP_NANOSECONDS = 10 * NANOSECONDS_PER_SECOND


class PlayerNode(Node):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("drci_player")
        self._settings = settings = declare_settings(self, PlayerSettings)
        playback_range = declare_settings(self, PlaybackRange)
        init_settings = declare_settings(self, InitSettings)
        auto_start_class = declare_settings(self, CandidateSettings).auto_start_class
        if not settings.bag:
            raise SettingError("the parameter bag is empty; set it to the path of the bag to play")
        self._bag = BagReader([Path(settings.bag).expanduser()])
        camera = RecordedCamera(self._bag, playback_range)
        playback = create_playback_events(
            camera, init_settings, starts_automatically=bool(auto_start_class)
        )
        self._events = insert_lens_events(camera, playback.events)
        self._next_event = next(self._events, None)
        self._bag_time = self._next_event.log_time if self._next_event else 0
        # The stamp of the last image, until the tracker publishes its result.
        self._pending_stamp: int | None = None
        self._skipped_image_count = 0

        # Video is decoded here, so that playback can start on any frame and wait for each result.
        self._is_compressed = camera.is_compressed and not camera.is_zstd
        image_topic = topics.COMPRESSED_IMAGE if self._is_compressed else topics.IMAGE
        self._image_publisher = create_publisher(self, image_topic)
        info_topic = topics.get_camera_info_topic(self._image_publisher.topic_name)
        self._info_publisher = create_publisher(self, topics.CAMERA_INFO.with_name(info_topic))
        self._field_of_view_publisher = create_publisher(self, topics.CAMERA_FIELD_OF_VIEW)
        self._box_publisher = create_publisher(self, topics.TRACKER_INIT_BOX)
        self._point_publisher = create_publisher(self, topics.TRACKER_INIT_POINT)
        self._clock_publisher = create_publisher(self, topics.CLOCK)
        self._stop_client = self.create_client(Trigger, topics.TRACKER_STOP_SERVICE)
        self._stop_future: Future | None = None
        create_subscription(
            self, topics.TRACKER_DETECTIONS, self._on_detections, topics.DEFAULT_QOS
        )
        publishers = [self._image_publisher, self._box_publisher, self._point_publisher]
        if playback.candidates_topic:
            self._candidates_publisher = create_publisher(self, topics.TRACKER_CANDIDATES)
            publishers.append(self._candidates_publisher)
        self._barrier = SubscriberBarrier(publishers)
        self._last_cycle_time = self._last_image_time = self._last_clock_time = time.monotonic()
        # This node is the source of simulated time, so its timer cannot depend on it.
        MonotonicTimer(PLAYBACK_PERIOD_SECONDS, self._advance_playback)
        self.get_logger().info(
            f"playing {camera.topic} when {self._image_publisher.topic_name} has a subscriber"
        )

    def _on_detections(self, message: Detection2DArray) -> None:
        if convert_stamp_to_nanoseconds(message.header.stamp) == self._pending_stamp:
            self._pending_stamp = None

    def _advance_playback(self) -> None:
        now = time.monotonic()
        elapsed_seconds, self._last_cycle_time = now - self._last_cycle_time, now
        if not self._barrier.is_ready():
            return
        is_result_pending = (
            self._pending_stamp is not None or (self._stop_future and not self._stop_future.done())
        ) and now - self._last_image_time <= RESULT_TIMEOUT_SECONDS
        if (event := self._next_event) is None:
            if not is_result_pending:
                self._finish_playback()
            return
        self._bag_time += round(elapsed_seconds * self._settings.speed * NANOSECONDS_PER_SECOND)
        if event.log_time - self._bag_time > MAX_GAP_NANOSECONDS:
            self._bag_time = event.log_time
        is_paused = self._settings.every_frame and is_result_pending
        is_due = self._bag_time >= event.log_time and not is_paused
        if is_paused:
            self._bag_time = min(self._bag_time, event.log_time)
        if is_due or now - self._last_clock_time > CLOCK_PERIOD_SECONDS:
            stamp = Time(nanoseconds=min(self._bag_time, event.log_time)).to_msg()
            self._clock_publisher.publish(Clock(clock=stamp))
            self._last_clock_time = now
        if is_due:
            self._publish_event(event)
            self._next_event = next(self._events, None)

    def _publish_event(self, event: PlaybackEvent) -> None:
        if isinstance(event, StopEvent):
            self._stop_future = self._stop_client.call_async(Trigger.Request())
            return
        header = build_header(max(event.stamp, 0))
        if isinstance(event, CameraInfoEvent):
            size, camera_model = (
                (event.info.width, event.info.height),
                parse_camera_model(event.info),
            )
            self._info_publisher.publish(build_camera_info_message(header, size, camera_model))
            return
        if isinstance(event, FieldOfViewEvent):
            sample = Sample(SampleHeader(max(event.stamp, 0)), (*event.field_of_view, 0.0))
            self._field_of_view_publisher.publish(build_message(topics.VECTOR_TYPE, sample))
            return
        if isinstance(event, CandidatesEvent):
            detections = [
                build_detection_message(header, item.box, item.score, label=item.label)
                for item in event.candidates
            ]
            self._candidates_publisher.publish(
                Detection2DArray(header=header, detections=detections)
            )
            return
        if isinstance(event, InitEvent):
            if isinstance(event.selection, Point):
                self._point_publisher.publish(build_point_message(header, event.selection))
            else:
                message = build_detection_message(header, event.selection, label=event.label)
                self._box_publisher.publish(message)
            return
        try:
            message = self._build_image_message(header, event)
        except ImageError as error:
            self._skipped_image_count += 1
            self.get_logger().warning(
                f"skipped an image: {error}", throttle_duration_sec=LOG_INTERVAL_SECONDS
            )
            return
        self._image_publisher.publish(message)
        self._pending_stamp, self._last_image_time = event.stamp, time.monotonic()

    def _build_image_message(self, header: Header, image: ImageRecord) -> Image | CompressedImage:
        """Returns a message of the publisher's type. Raises ImageError."""
        if image.message:
            header.frame_id = get_image_frame_id(image.message)
        if not (image.packet or image.fault):
            message = image.unpack_message()
            if is_compressed(message) == self._is_compressed:
                return _convert_recorded_image(header, message)
        pixels = image.decode_frame().to_bgr()
        if not self._is_compressed:
            return build_image_message(header, pixels)
        # The topic changed from still images to video. BMP is lossless and fast to encode.
        data = convert_to_byte_array(cv2.imencode(".bmp", pixels)[1].reshape(-1))
        return CompressedImage(header=header, format="bmp", data=data)

    def _finish_playback(self) -> None:
        flush_publisher(self._image_publisher)
        if self._skipped_image_count:
            self.get_logger().warning(f"skipped {self._skipped_image_count:,} unreadable images")
        for warning in self._bag.warnings:
            self.get_logger().warning(warning)
        self._bag.close()
        raise NodeFinished


def _convert_recorded_image(header: Header, image: Any) -> Image | CompressedImage:
    """Converts a message that rosbags deserialised to rclpy's class."""
    data = convert_to_byte_array(image.data)
    if is_compressed(image):
        return CompressedImage(header=header, format=image.format, data=data)
    return Image(
        header=header,
        height=image.height,
        width=image.width,
        encoding=image.encoding,
        is_bigendian=image.is_bigendian,
        step=image.step,
        data=data,
    )


def main() -> int:
    return run_node(PlayerNode, get_transport_environment(IMAGE_PUBLISHER_PROFILE))


if __name__ == "__main__":
    sys.exit(main())
