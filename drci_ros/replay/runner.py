"""Runs one replay, from a bag's images to the files in the output directory."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from drci_ros.bags.camera import RecordedCamera
from drci_ros.bags.detections import read_recorded_detections
from drci_ros.bags.lens import insert_lens_events
from drci_ros.bags.playback import create_playback_events
from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import InitSettings, PlaybackRange
from drci_ros.bags.tracker_states import TrackerStateLog
from drci_ros.core.errors import BagError, DrciError, SettingError
from drci_ros.core.files import write_text
from drci_ros.evaluation.failure_intervals import NO_IMAGES
from drci_ros.evaluation.results import write_results_json
from drci_ros.inference.settings import ModelOptions
from drci_ros.pipeline.bearings import CameraModelProvider
from drci_ros.pipeline.pipeline import TrackingPipeline
from drci_ros.pipeline.settings import CandidateSettings, HistorySettings, LensSettings
from drci_ros.replay.flight.flight import RecordedFlight, read_flight
from drci_ros.replay.flight.target_track import EMPTY_GEOJSON, GEOJSON_FILENAME
from drci_ros.replay.frame_results import (
    REJECTED_STATE,
    FrameResult,
    expire_stale_results,
    match_recorded_detections,
    track_frames,
)
from drci_ros.replay.frame_table import FrameTableBuilder
from drci_ros.replay.ground_truth import GroundTruth, get_visible_box, load_ground_truth
from drci_ros.replay.input_frames import (
    InputEvent,
    InputFrame,
    decode_frames_ahead,
    simulate_frame_drops,
)
from drci_ros.replay.outputs import open_detections_bag, open_detections_csv, record_annotated_video
from drci_ros.replay.report_page import VideoLink, render_flight_only_page, render_replay_page
from drci_ros.replay.settings import ReplaySettings
from drci_ros.replay.summary import (
    WarningSummary,
    collect_failure_intervals,
    score_frames,
    summarise_frames,
)
from drci_ros.ros.topics import IMAGE_MESSAGE_TYPES, is_rectified
from drci_ros.tracking.tracker import Tracker

DETECTIONS_CSV_FILENAME = "detections.csv"
DETECTIONS_BAG_NAME = "detections"
RESULTS_FILENAME = "results.json"
REPORT_FILENAME = "report.html"
OUTPUT_NAMES = (
    DETECTIONS_CSV_FILENAME,
    DETECTIONS_BAG_NAME,
    RESULTS_FILENAME,
    REPORT_FILENAME,
    GEOJSON_FILENAME,
)
NANOSECONDS_PER_MILLISECOND = 10**6


@dataclass(frozen=True)
class ReplayConfig:
    settings: ReplaySettings
    init_settings: InitSettings
    model: ModelOptions
    history: HistorySettings
    candidates: CandidateSettings = field(default_factory=CandidateSettings)


def write_flight_only_report(
    bag: BagReader, playback_range: PlaybackRange, output_directory: Path
) -> dict[str, Any] | None:
    """Returns the contents of results.json, or None unless `bag` is a flight without images.

    Raises:
        DrciError: If the bag cannot be read or the report cannot be written.
    """
    if any(topic.message_type in IMAGE_MESSAGE_TYPES for topic in bag.message_counts):
        return None
    if not (flight := read_flight(bag, playback_range)):
        return None
    results = {
        "bag": bag.name,
        "partial": bool(bag.warnings),
        "warnings": bag.warnings,
        **flight.build_results(),
    }
    _write_report(output_directory, results, render_flight_only_page(results, flight), flight)
    return results


def _write_report(
    output_directory: Path, results: dict[str, Any], page: str, flight: RecordedFlight | None
) -> None:
    write_results_json(output_directory / RESULTS_FILENAME, results)
    write_text(output_directory / REPORT_FILENAME, page)
    geojson_path = output_directory / GEOJSON_FILENAME
    # An earlier run's track must not pass for this bag's.
    if (flight and len(flight.target_fixes)) or geojson_path.exists():
        collection = flight.build_geojson() if flight else EMPTY_GEOJSON
        write_text(geojson_path, json.dumps(collection, separators=(",", ":")) + "\n")


class ReplayRunner:
    """Tracks a camera's images, or evaluates their recorded detections. Raises DrciError."""

    def __init__(self, camera: RecordedCamera, config: ReplayConfig) -> None:
        has_tracker_inputs = (
            config.init_settings != InitSettings() or config.candidates.auto_start_class
        )
        if has_tracker_inputs and not config.settings.runs_tracker:
            raise SettingError(
                "box, point, box_topic, point_topic, candidates_topic and auto_start_class "
                "cannot be combined with recorded or recorded_topic"
            )
        self._camera = camera
        self._config = config
        self._replay_warnings: list[str] = []
        self._frame_warnings = WarningSummary()
        # The entries of results.json that identify where the detections came from.
        self._detection_source: dict[str, Any] = {}
        self._ground_truth: GroundTruth | None = None
        with self._catch_default_ground_truth_errors():
            self._ground_truth = load_ground_truth(camera, config.settings.truth)

    def run(self, output_directory: Path, video_path: Path | None) -> dict[str, Any]:
        """Returns the contents of results.json. A failure leaves `output_directory` unchanged."""
        camera, table_builder = self._camera, FrameTableBuilder()
        if video_path:
            self._validate_ground_truth()
        csv_path = output_directory / DETECTIONS_CSV_FILENAME
        with ExitStack() as stack:
            writers = [
                stack.enter_context(open_detections_csv(csv_path, camera)),
                stack.enter_context(open_detections_bag(output_directory / DETECTIONS_BAG_NAME)),
            ]
            if self._config.settings.runs_tracker:
                frame_results = self._run_tracker(stack, writes_video=bool(video_path))
            else:
                frame_results = self._read_recorded_results(stack, writes_video=bool(video_path))
            frame_results = expire_stale_results(frame_results)
            if video_path:
                frame_results = stack.enter_context(
                    record_annotated_video(frame_results, video_path, camera, self._ground_truth)
                )
            frame_count = camera.played_image_count
            for frame_result in tqdm(frame_results, total=frame_count, unit="frame", disable=None):
                table_builder.add_result(frame_result)
                for write_result in writers:
                    write_result(frame_result)
            results, page = self._build_results_and_page(
                table_builder, output_directory, video_path
            )
        _write_report(output_directory, results, page, self._flight)
        return results

    @cached_property
    def _flight(self) -> RecordedFlight | None:
        camera = self._camera
        return read_flight(camera.bag, camera.playback_range, camera.first_log_time)

    def _run_tracker(self, stack: ExitStack, *, writes_video: bool) -> Iterator[FrameResult]:
        config, ground_truth = self._config, self._ground_truth
        playback = create_playback_events(
            self._camera,
            config.init_settings,
            partial(get_visible_box, ground_truth) if ground_truth else None,
            self._replay_warnings.append,
            starts_automatically=bool(config.candidates.auto_start_class),
        )
        tracker = Tracker(**asdict(config.model))
        pipeline = TrackingPipeline(
            tracker,
            config.history,
            self._frame_warnings.add_warning,
            candidate_settings=config.candidates,
        )
        self._detection_source = {
            "model": config.model.model,
            "budget_milliseconds": config.settings.budget,
        }
        if playback.candidates_topic:
            self._detection_source["candidates_topic"] = playback.candidates_topic
        budget_nanoseconds = round(config.settings.budget * NANOSECONDS_PER_MILLISECOND)
        events = decode_frames_ahead(
            simulate_frame_drops(
                insert_lens_events(self._camera, playback.events), budget_nanoseconds
            ),
            decode_dropped=writes_video,
            is_compressed=self._camera.is_compressed,
        )
        stack.enter_context(closing(events))
        camera_models = CameraModelProvider(LensSettings(), is_rectified(self._camera.topic))
        return track_frames(
            events, pipeline, camera_models, playback.last_init_time, self._update_frame_warnings
        )

    def _read_recorded_results(
        self, stack: ExitStack, *, writes_video: bool
    ) -> Iterator[FrameResult]:
        camera = self._camera
        requested_topic = self._config.settings.recorded_topic
        # Reusing the flight's detections saves a pass over the bag.
        if (
            self._flight
            and self._flight.telemetry.detections.has_message_per_frame
            and not requested_topic
        ):
            detections = self._flight.telemetry.detections
            detections.validate()
        else:
            detections = read_recorded_detections(camera.bag, requested_topic)
        self._detection_source = {"recorded_topic": detections.topic}
        if not detections.has_message_per_frame:
            self._replay_warnings.append(
                f"{detections.topic} cannot distinguish a dropped image from a lost target"
            )
        events: Iterator[InputEvent] = map(
            InputFrame, camera.read_images(needs_pixels=writes_video)
        )
        if writes_video:
            decoded_events = decode_frames_ahead(
                events, decode_dropped=True, is_compressed=camera.is_compressed
            )
            events = stack.enter_context(closing(decoded_events))
        return match_recorded_detections(
            events, detections, TrackerStateLog.from_bag(camera.bag, detections.topic)
        )

    def _update_frame_warnings(self, input_frame: InputFrame) -> None:
        log_time = input_frame.image_record.log_time
        self._frame_warnings.elapsed_seconds = self._camera.get_elapsed_seconds(log_time)
        if fault := input_frame.fault:
            self._frame_warnings.add_warning(fault.replace_detail(f"ignored an image: {fault}"))

    def _build_results_and_page(
        self, table_builder: FrameTableBuilder, output_directory: Path, video_path: Path | None
    ) -> tuple[dict[str, Any], str]:
        self._validate_ground_truth()
        camera, bag = self._camera, self._camera.bag
        table = table_builder.build_table(camera.first_log_time, self._ground_truth)
        flight = self._flight
        frame_warnings = self._frame_warnings.format_warnings()
        if not table.has_target.any():
            cause = (
                "no box or click started a track"
                if self._config.settings.runs_tracker
                else "no detection has an image's stamp"
            )
            if class_id := self._config.candidates.auto_start_class:
                cause = f"no box, click or candidate of class {class_id!r} started a track"
            if table.is_in_state(REJECTED_STATE).all():
                cause = f"no image on {camera.topic} can be decoded"
            # A recorded flight without a target still has telemetry to report.
            if flight is None:
                raise BagError("\n".join([cause, *frame_warnings, *bag.damage_warnings]))
            self._replay_warnings.append(cause)
        metrics: dict[str, Any] = {}
        if self._ground_truth:
            with self._catch_default_ground_truth_errors():
                metrics = score_frames(table, self._ground_truth.source)
        intervals = collect_failure_intervals(table)
        results = {
            "bag": bag.name,
            "topic": camera.topic,
            **self._detection_source,
            "partial": bool(bag.warnings),
            "warnings": [*bag.warnings, *self._replay_warnings, *frame_warnings],
            **summarise_frames(table, intervals),
            **metrics,
        }
        if flight:
            gaps = [moment for moment in results["moments"] if moment["kind"] == NO_IMAGES]
            flight.add_video_gaps([(gap["at"], gap["at"] + gap["seconds"]) for gap in gaps])
            results |= flight.build_results()
        video = VideoLink.from_paths(video_path, output_directory, table) if video_path else None
        return results, render_replay_page(results, table, intervals, camera, flight, video)

    def _validate_ground_truth(self) -> None:
        """Discards invalid default ground truth. Raises DrciError if `--truth` named it."""
        ground_truth, self._ground_truth = self._ground_truth, None
        with self._catch_default_ground_truth_errors():
            if ground_truth:
                ground_truth.validate()
            self._ground_truth = ground_truth

    @contextmanager
    def _catch_default_ground_truth_errors(self) -> Iterator[None]:
        """Converts an error to a warning, unless the user requested ground truth with `--truth`."""
        try:
            yield
        except DrciError as error:
            if self._config.settings.truth:
                raise
            self._replay_warnings.append(f"nothing is scored: {error}")
