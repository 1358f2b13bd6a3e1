"""Streams frame results to a CSV file, a bag of the tracker's topics, and an annotated video."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.serialisation import build_detection, build_header, build_message
from drci_ros.bags.topics import make_absolute_name
from drci_ros.bags.writer import open_bag_writer
from drci_ros.core.prefetch import map_with_prefetch
from drci_ros.core.time import NANOSECONDS_PER_SECOND
from drci_ros.evaluation.results import RESULT_COLUMNS, format_result_cells, open_csv_writer
from drci_ros.images.frame import Frame, ensure_frame
from drci_ros.images.video import open_video_writer
from drci_ros.images.yuv_image import YuvImage
from drci_ros.replay.frame_results import FrameResult
from drci_ros.replay.frame_table import CLOCK_STEP_THRESHOLD_SECONDS
from drci_ros.replay.ground_truth import GroundTruth, get_visible_box
from drci_ros.ros.images import get_image_frame_id
from drci_ros.ros.messages import DEFAULT_LABEL
from drci_ros.ros.topics import (
    DETECTION_ARRAY_TYPE,
    DETECTION_TYPE,
    STRING_TYPE,
    TRACKER_DETECTION,
    TRACKER_DETECTIONS,
    TRACKER_STATE,
)
from drci_ros.tracking.drawing import annotate_frame

CSV_COLUMNS = (*RESULT_COLUMNS, "state", "track", "seconds", "stamp")
DETECTION_TOPIC = make_absolute_name(TRACKER_DETECTION.name)
DETECTION_ARRAY_TOPIC = make_absolute_name(TRACKER_DETECTIONS.name)
STATE_TOPIC = make_absolute_name(TRACKER_STATE.name)
MAX_VIDEO_WIDTH_PIXELS = 1920

WriteResult = Callable[[FrameResult], object]


@contextmanager
def open_detections_csv(path: Path, camera: RecordedCamera) -> Iterator[WriteResult]:
    with open_csv_writer(path, CSV_COLUMNS) as write_row:

        def write_result(frame_result: FrameResult) -> None:
            image = frame_result.input_frame.image_record
            write_row(
                [
                    *format_result_cells(image.frame_index, frame_result.result),
                    frame_result.state,
                    frame_result.track_id,
                    f"{camera.get_elapsed_seconds(image.log_time):.3f}",
                    image.stamp,
                ]
            )

        yield write_result


@contextmanager
def open_detections_bag(directory: Path) -> Iterator[WriteResult]:
    """Gives each message its image's log time, so that the two bags play back synchronised."""
    message_types = {
        DETECTION_TOPIC: DETECTION_TYPE,
        DETECTION_ARRAY_TOPIC: DETECTION_ARRAY_TYPE,
        STATE_TOPIC: STRING_TYPE,
    }
    with open_bag_writer(directory, message_types) as write_message:
        last_state = ""

        def write_result(frame_result: FrameResult) -> None:
            nonlocal last_state
            image, result = frame_result.input_frame.image_record, frame_result.result
            if not frame_result.is_processed or image.message is None:
                return
            header = build_header(image.stamp, get_image_frame_id(image.message))
            detections = []
            if result and result.found:
                track_id, label = str(frame_result.track_id), frame_result.label or DEFAULT_LABEL
                detections = [build_detection(header, result.box, result.score, track_id, label)]
                write_message(DETECTION_TOPIC, image.log_time, detections[0])
            detection_array = build_message(DETECTION_ARRAY_TYPE, header, detections)
            write_message(DETECTION_ARRAY_TOPIC, image.log_time, detection_array)
            if frame_result.state != last_state:
                last_state = frame_result.state
                write_message(STATE_TOPIC, image.log_time, build_message(STRING_TYPE, last_state))

        yield write_result


@contextmanager
def record_annotated_video(
    frame_results: Iterable[FrameResult],
    path: Path,
    camera: RecordedCamera,
    ground_truth: GroundTruth | None,
) -> Iterator[Iterator[FrameResult]]:
    """Provides an iterator over `frame_results` that draws and encodes each one it yields."""
    frame_rate = camera.frame_rate

    def draw_frame(item: tuple[FrameResult, Frame | None]) -> tuple[FrameResult, YuvImage | None]:
        frame_result, frame = item
        if frame is None:
            return frame_result, None
        image_record = frame_result.input_frame.image_record
        return frame_result, annotate_frame(
            frame,
            frame_result.result if frame_result.is_processed else None,
            image_record.frame_index,
            camera.get_elapsed_seconds(image_record.log_time),
            default_caption=frame_result.state,
            max_width=MAX_VIDEO_WIDTH_PIXELS,
            ground_truth=get_visible_box(ground_truth, image_record) if ground_truth else None,
        )

    def encode_images(
        items: Iterable[tuple[FrameResult, YuvImage | None]],
    ) -> Iterator[FrameResult]:
        previous_log_time, video_seconds = 0, 0.0
        for frame_result, annotated_image in items:
            if annotated_image is not None:
                log_time = frame_result.input_frame.image_record.log_time
                step_seconds = (log_time - previous_log_time) / NANOSECONDS_PER_SECOND
                # A change of the recorder's clock takes one frame period, as in the report.
                is_continuous = 0 <= step_seconds <= CLOCK_STEP_THRESHOLD_SECONDS
                video_seconds += step_seconds if is_continuous else 1 / frame_rate
                previous_log_time = log_time
                write_frame(annotated_image, video_seconds)
            yield frame_result

    with (
        open_video_writer(path, frame_rate) as write_frame,
        closing(map_with_prefetch(draw_frame, map(_retain_pixels, frame_results))) as drawn_items,
    ):
        yield encode_images(drawn_items)


def _retain_pixels(frame_result: FrameResult) -> tuple[FrameResult, Frame | None]:
    # The frame history frees a compressed frame's pixels as soon as the next image arrives.
    frame = frame_result.input_frame.frame
    return frame_result, ensure_frame(frame.to_bgr()) if frame and frame.is_compressed else frame
