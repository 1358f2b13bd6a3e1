"""A detector's candidates in the pipeline: starts, clicks, corrections and proposals."""

import math

import numpy as np
import pytest
from support.harnesses.tracking import compute_iou

from drci_ros import Tracker
from drci_ros.core.boxes import Box, Point
from drci_ros.core.candidates import MAX_CANDIDATE_COUNT, DetectorCandidate
from drci_ros.core.faults import FaultCode
from drci_ros.images.frame import ensure_frame
from drci_ros.pipeline.pipeline import ShownImage, TrackingPipeline
from drci_ros.pipeline.selection_result import SelectionRequest
from drci_ros.pipeline.settings import CandidateSettings, HistorySettings
from drci_ros.pipeline.state import StatusReason, TrackingState
from drci_ros.tracking.box_offsets import apply_offset
from drci_ros.tracking.proposals import ProposalGenerator

BACKGROUND_BOX = Box(20, 20, 50, 40)
FRAME_COUNT = 60


def get_stamp(index):
    return 100 * 10**9 + index * 10**9 // 30


def offset_box(box, shift_x=0, shift_y=0, scale_x=1, scale_y=1):
    return apply_offset(box, np.array([shift_x, shift_y, math.log(scale_x), math.log(scale_y)]))


class PipelineDriver:
    def __init__(self, tracker, scene, images, auto_start_class=""):
        self.scene, self.images, self.index = scene, images, 0
        self.faults, self.selection_results = [], []
        self.pipeline = TrackingPipeline(
            tracker,
            HistorySettings(history_megabytes=200),
            self.faults.append,
            self.selection_results.append,
            CandidateSettings(auto_start_class),
        )

    def add_images(self, end_index, detect=None, delay_frame_count=5, get_box_stamp=get_stamp):
        """`detect` maps the target's true box to the detector's boxes, for every sixth frame."""
        reports = []
        for index in range(self.index, end_index):
            detected_index = index - delay_frame_count
            if detect and detected_index >= 0 and detected_index % 6 == 0:
                boxes = detect(self.scene.get_target_box(detected_index))
                candidates = list(map(DetectorCandidate, boxes))
                self.pipeline.add_candidates(candidates, get_box_stamp(detected_index))
            image = ensure_frame(self.images[index])
            reports.append(self.pipeline.add_image(image, get_stamp(index), index))
        self.index = end_index
        return reports

    def compute_mean_iou(self, reports):
        get_box = self.scene.get_target_box
        return np.mean(
            [compute_iou(item.result.box, get_box(item.stamped_frame.header)) for item in reports]
        )


@pytest.fixture(scope="module")
def create_driver(scene, scene_images):
    tracker = Tracker()
    return lambda images=scene_images, **options: PipelineDriver(tracker, scene, images, **options)


@pytest.fixture(scope="module")
def track_scene(create_driver, scene):
    def track_scene(detect=None, selection_scale=1, frame_count=FRAME_COUNT, **options):
        driver = create_driver()
        box = offset_box(scene.get_target_box(0), 0, 0, selection_scale, selection_scale)
        driver.pipeline.select_target(SelectionRequest(box))
        return driver, driver.add_images(frame_count, detect, **options)

    return track_scene


@pytest.fixture(scope="module")
def unassisted_reports(track_scene):
    return track_scene()[1]


@pytest.mark.parametrize("selection_scale", [0.65, 1.5])
def test_candidates_correct_an_imprecise_selection_under_the_same_id(track_scene, selection_scale):
    driver, unassisted = track_scene(None, selection_scale)
    _, reports = track_scene(lambda box: [BACKGROUND_BOX, box, box], selection_scale)
    assert {report.track_id for report in reports} == {1}
    iou = driver.compute_mean_iou(reports[30:])
    assert iou > max(driver.compute_mean_iou(unassisted[30:]), 0.75)


def test_late_candidates_apply_to_their_own_frame_without_tracking_again(track_scene, monkeypatch):
    update_count, update = [0], Tracker.update

    def count_update(*arguments):
        update_count[0] += 1
        return update(*arguments)

    monkeypatch.setattr(Tracker, "update", count_update)
    driver, reports = track_scene(lambda box: [box], 1.5, 100, delay_frame_count=60)
    assert update_count == [99]
    assert driver.compute_mean_iou(reports[85:]) > driver.compute_mean_iou(reports[45:60]) + 0.05


@pytest.mark.parametrize(
    ("detect", "expected_codes"),
    [
        pytest.param(lambda box: [], set(), id="empty"),
        pytest.param(lambda box: [offset_box(box, 0.9)], set(), id="neighbour"),
        pytest.param(lambda box: [offset_box(box, 1, 0.5, 3, 2)], set(), id="group"),
        pytest.param(lambda box: [Box(*np.divide(box, 2))], set(), id="lower resolution"),
        pytest.param(
            lambda box: [box._replace(x=math.nan), box._replace(w=0), box._replace(h=math.inf)],
            {FaultCode.CANDIDATE_INVALID},
            id="invalid",
        ),
        pytest.param(
            lambda box: [box] * (MAX_CANDIDATE_COUNT + 1),
            {FaultCode.TOO_MANY_CANDIDATES},
            id="too many",
        ),
    ],
)
def test_unrelated_candidates_change_nothing(
    track_scene, unassisted_reports, detect, expected_codes
):
    driver, reports = track_scene(detect, frame_count=30)
    assert [item.result for item in reports] == [item.result for item in unassisted_reports[:30]]
    assert {fault.code for fault in driver.faults} == expected_codes


@pytest.mark.parametrize(
    "offset", [(0, 0, 1.3, 1.3), (0, 0, 0.75, 0.75), (0, -0.2, 1, 0.6), (0.25, 0, 1.5, 1)]
)
def test_biased_detector_does_not_reduce_the_overlap(track_scene, unassisted_reports, offset):
    driver, reports = track_scene(lambda box: [offset_box(box, *offset)])
    assert driver.compute_mean_iou(reports) > driver.compute_mean_iou(unassisted_reports) - 0.02


@pytest.mark.parametrize(
    "get_box_stamp", [lambda index: 0, lambda index: get_stamp(index + 4) + 10**7]
)
def test_candidates_without_their_frames_stamp_do_not_move_the_centre(
    track_scene, unassisted_reports, get_box_stamp
):
    _, reports = track_scene(lambda box: [box], frame_count=30, get_box_stamp=get_box_stamp)
    assert reports[-1].result.box.centre == pytest.approx(unassisted_reports[29].result.box.centre)


@pytest.mark.parametrize("stamp", [get_stamp(-90), get_stamp(900)])
def test_candidates_from_another_clock_are_refused(create_driver, stamp):
    driver = create_driver(auto_start_class="car")
    driver.add_images(2)
    assert not driver.pipeline.add_candidates([DetectorCandidate(BACKGROUND_BOX, 1, "car")], stamp)
    assert driver.add_images(4)[-1].result is None
    assert [fault.code for fault in driver.faults] == [FaultCode.CANDIDATE_STAMP_NOT_IN_HISTORY]


@pytest.mark.parametrize("preceding_frame_count", [0, 3, 6, 20])
def test_automatic_start_uses_the_best_candidate_of_its_class_in_its_own_frame(
    create_driver, scene, preceding_frame_count
):
    expected_driver = create_driver()
    expected_driver.pipeline.select_target(SelectionRequest(scene.get_target_box(5), get_stamp(5)))
    expected_result = expected_driver.add_images(22)[-1].result
    driver = create_driver(auto_start_class="2")
    driver.add_images(preceding_frame_count)
    candidates = [
        DetectorCandidate(BACKGROUND_BOX, 0.9, "0"),
        DetectorCandidate(BACKGROUND_BOX, math.nan, "2"),
        DetectorCandidate(BACKGROUND_BOX, 0.5, "2"),
        DetectorCandidate(scene.get_target_box(5), 0.6, "2"),
    ]
    driver.pipeline.add_candidates(candidates, get_stamp(5))
    report = driver.add_images(22)[-1]
    assert (report.result, report.track_id, report.label) == (expected_result, 1, "2")
    assert [item.to_key_values()["source"] for item in driver.selection_results] == ["auto"]


def test_automatic_start_yields_to_the_operator(create_driver, scene):
    driver = create_driver(auto_start_class="car")
    pipeline, candidates = driver.pipeline, [DetectorCandidate(BACKGROUND_BOX, 1, "car")]
    driver.add_images(2)
    pipeline.select_target(SelectionRequest(scene.get_target_box(3), get_stamp(3)))
    assert pipeline.add_candidates(candidates, get_stamp(1)) is None
    driver.add_images(5)
    assert pipeline.add_candidates(candidates, get_stamp(4)) is None
    pipeline.stop_tracking()
    assert pipeline.add_candidates(candidates, get_stamp(4)) is None
    driver.add_images(7)
    assert pipeline.get_status() == (TrackingState.IDLE, StatusReason.STOPPED, 0)
    assert len(driver.selection_results) == 1


def test_click_takes_the_smallest_recent_candidate_that_contains_it(create_driver, scene):
    driver, box = create_driver(), scene.get_target_box(6)
    driver.add_images(7)
    candidates = [
        DetectorCandidate(offset_box(box, 0, 0, 3, 3), 1, "group"),
        DetectorCandidate(box, 0.5, "car"),
    ]
    assert driver.pipeline.add_candidates(candidates, get_stamp(6)) is None
    report = driver.pipeline.select_target(SelectionRequest(Point(box.x + 1, box.y + 1)))
    assert (report.result.box, report.label) == (box, "car")
    assert (
        driver.pipeline.select_target(SelectionRequest(Point(*BACKGROUND_BOX.centre))).label == ""
    )

    driver.add_images(10)
    report = driver.pipeline.select_target(SelectionRequest(Point(*box.centre)))
    assert (report.label, driver.compute_mean_iou([report]) > 0.7) == ("car", True)
    assert driver.pipeline.get_candidates() == candidates
    kept_frames = driver.pipeline.history.frames[-1:]
    console_report = driver.pipeline.select_target(
        SelectionRequest(Point(*box.centre)), ShownImage(kept_frames)
    )
    assert console_report.result == report.result

    driver.add_images(30)
    assert driver.pipeline.select_target(SelectionRequest(Point(*box.centre))).label == ""
    assert driver.pipeline.get_candidates() == []


@pytest.mark.parametrize(
    ("detect", "delay_frame_count", "is_reacquired"),
    [
        (lambda box: [BACKGROUND_BOX, box], 5, True),
        (lambda box: [BACKGROUND_BOX, box], 25, True),
        (lambda box: [BACKGROUND_BOX, offset_box(box, -3, 2)], 5, False),
    ],
)
def test_lost_target_is_reacquired_only_at_a_candidate_that_passes_verification(
    create_driver, scene, scene_images, monkeypatch, detect, delay_frame_count, is_reacquired
):
    monkeypatch.setattr(ProposalGenerator, "select_proposal", lambda *_: None)
    shift = 180 if scene.get_target_box(30).x < 320 else -180
    images = [*scene_images[:10], *[scene_images[0] * 0] * 10]
    images += [np.roll(image, shift, axis=1) for image in scene_images[20:70]]
    driver = create_driver(images)
    driver.pipeline.select_target(SelectionRequest(scene.get_target_box(0)))
    driver.add_images(20)

    def shift_box(box):
        return box._replace(x=box.x + shift)

    reports = driver.add_images(70, lambda box: detect(shift_box(box)), delay_frame_count)
    assert any(report.result.found for report in reports) == is_reacquired
    if is_reacquired:
        assert compute_iou(reports[-1].result.box, shift_box(scene.get_target_box(69))) > 0.5
        assert reports[-1].track_id == 1


def test_every_selection_has_exactly_one_result(create_driver):
    driver = create_driver()
    pipeline = driver.pipeline
    pipeline.select_target(SelectionRequest(BACKGROUND_BOX, request_id="before images"))
    assert pipeline.get_status().reason is StatusReason.NO_IMAGES
    driver.add_images(2)
    pipeline.select_target(
        SelectionRequest(BACKGROUND_BOX, get_stamp(9), request_id="first waiting")
    )
    pipeline.select_target(SelectionRequest(Point(9, 9), get_stamp(9), request_id="second waiting"))
    assert pipeline.get_status().reason is StatusReason.SELECTION_PENDING
    pipeline.select_target(SelectionRequest(Point(math.nan, 9), request_id="invalid"))
    pipeline.select_target(SelectionRequest(BACKGROUND_BOX, request_id="immediate"))
    pipeline.select_target(SelectionRequest(BACKGROUND_BOX, get_stamp(900), request_id="future"))
    driver.add_images(3)
    pipeline.select_target(SelectionRequest(BACKGROUND_BOX, get_stamp(9), request_id="cancelled"))
    pipeline.stop_tracking()
    driver.add_images(12)
    assert [(item.request_id, item.reason, item.track_id) for item in driver.selection_results] == [
        ("before images", "started", 1),
        ("first waiting", "replaced", 0),
        ("invalid", "invalid_coordinates", 0),
        ("second waiting", "replaced", 0),
        ("immediate", "started", 2),
        ("future", "stamp_in_future", 0),
        ("cancelled", "stopped", 0),
    ]


def test_selection_starts_on_a_frame_that_the_caller_kept(create_driver, scene):
    driver = create_driver()
    kept_frames = [report.stamped_frame for report in driver.add_images(100)[:30:3]]
    report = driver.pipeline.select_target(
        SelectionRequest(scene.get_target_box(0), get_stamp(0)), ShownImage(kept_frames)
    )
    assert report.stamped_frame.header == 99
    assert driver.compute_mean_iou([report]) > 0.6


def test_click_on_an_unusable_shown_candidate_selects_the_point(create_driver, scene):
    driver = create_driver()
    frames = [driver.add_images(3)[-1].stamped_frame]
    point = Point(*scene.get_target_box(2).centre)
    shown = ShownImage(frames, [DetectorCandidate(Box(*point, 0, 0), 1, "empty")])
    report = driver.pipeline.select_target(SelectionRequest(point), shown)
    assert (report.track_id, report.label) == (1, "")
