import math

import cv2
import numpy as np
import pytest
from support.harnesses.tracking import compute_iou, track_images, track_images_from_click

from drci_ros.core.boxes import Box, Point
from drci_ros.core.faults import FaultCode
from drci_ros.images.compressed import CompressedFrame, DecodeHint
from drci_ros.images.frame import ensure_frame
from drci_ros.inference import click_model
from drci_ros.pipeline.pipeline import TrackingPipeline
from drci_ros.pipeline.selection_result import SelectionRequest
from drci_ros.pipeline.settings import HistorySettings
from drci_ros.pipeline.state import TrackingState
from drci_ros.simulation.scene import SyntheticScene
from drci_ros.simulation.settings import SceneSettings

NANOSECONDS_PER_SECOND = 10**9
BACKGROUND_BOX = Box(20, 20, 50, 40)


def get_stamp(index):
    return 100 * NANOSECONDS_PER_SECOND + index * NANOSECONDS_PER_SECOND // 30


@pytest.fixture
def warnings():
    return []


@pytest.fixture
def pipeline(tracker, warnings):
    return TrackingPipeline(tracker, HistorySettings(), lambda fault: warnings.append(fault.detail))


@pytest.fixture
def add_images(pipeline, scene_images):
    def add_images(start_index, end_index, stamp_function=get_stamp):
        return [
            pipeline.add_image(ensure_frame(scene_images[i]), stamp_function(i), i)
            for i in range(start_index, end_index)
        ]

    return add_images


@pytest.mark.parametrize("preceding_frame_count", [0, 2, 5, 6, 20])
def test_result_is_independent_of_the_order_of_box_and_frame(
    pipeline, add_images, scene, scene_images, warnings, preceding_frame_count
):
    add_images(0, preceding_frame_count)
    pipeline.select_target(SelectionRequest(scene.get_target_box(5), get_stamp(5)))
    last_report = add_images(preceding_frame_count, 30)[-1]
    assert last_report.result == track_images(scene_images[5:30], scene.get_target_box(5))[-1]
    assert (last_report.stamped_frame.header, last_report.track_id, warnings) == (29, 1, [])


@pytest.mark.parametrize("size", [(640, 480), (1920, 1080), (3840, 2160)])
def test_two_second_old_box_catches_up_to_the_newest_frame(pipeline, size):
    scene = SyntheticScene(SceneSettings(*size, seconds=3))
    for index, frame in enumerate(scene):
        pipeline.add_image(frame, get_stamp(index), index)
    report = pipeline.select_target(SelectionRequest(scene.get_target_box(29), get_stamp(29)))
    assert compute_iou(scene.get_target_box(29), scene.get_target_box(89)) < 0.1
    assert report.stamped_frame.header == 89
    assert compute_iou(report.result.box, scene.get_target_box(89)) > 0.6


def test_report_is_delivered_before_history_limits_are_enforced(tracker, scene_images):
    pipeline = TrackingPipeline(tracker, HistorySettings(history_megabytes=1), print)
    delivered = []

    def record_report(report):
        delivered.append((report.stamped_frame.header, len(pipeline.history.frames)))

    for index in range(2):
        pipeline.add_image(
            ensure_frame(scene_images[index]), get_stamp(index), index, record_report
        )
    assert delivered == [(0, 1), (1, 2)]
    assert len(pipeline.history.frames) == 1


def test_small_target_starts_at_full_resolution_after_reduced_jpeg_decoding(
    pipeline, scene, scene_images
):
    def track_car(previous_box):
        decode_hint = DecodeHint()
        pipeline.stop_tracking()
        for index in range(6):
            data = cv2.imencode(".jpg", scene_images[index])[1].tobytes()
            report = pipeline.add_image(
                CompressedFrame(data, decode_hint=decode_hint), get_stamp(index)
            )
            if index == 0:
                pipeline.select_target(SelectionRequest(previous_box))
            elif index == 2:
                scale = decode_hint.scale
                pipeline.select_target(SelectionRequest(scene.get_target_box(2)))
        return scale, report.result

    large_box = Box(50, 50, 500, 400)
    (reduced_scale, after_large), (full_scale, after_small) = map(
        track_car, [large_box, BACKGROUND_BOX]
    )
    assert reduced_scale > full_scale == 1
    assert after_large == after_small


def test_zero_stamp_selects_the_newest_frame(pipeline, add_images, scene):
    add_images(0, 10)
    report = pipeline.select_target(SelectionRequest(scene.get_target_box(9), 0, "car"))
    assert report.stamped_frame.header == 9
    assert report.result.box == scene.get_target_box(9)
    assert report.label == "car"


@pytest.mark.parametrize("box_stamp", [0, get_stamp(-900), get_stamp(90000)])
def test_box_before_the_first_image_starts_on_that_image(pipeline, add_images, scene, box_stamp):
    assert pipeline.select_target(SelectionRequest(scene.get_target_box(0), box_stamp)) is None
    assert pipeline.state is TrackingState.IDLE
    assert add_images(0, 1)[0].result.box == scene.get_target_box(0)


def test_new_box_replaces_the_target_immediately(pipeline, add_images, scene):
    pipeline.select_target(SelectionRequest(BACKGROUND_BOX))
    assert add_images(0, 5)[-1].track_id == 1
    assert pipeline.select_target(SelectionRequest(scene.get_target_box(4))).track_id == 2
    assert compute_iou(add_images(5, 10)[-1].result.box, scene.get_target_box(9)) > 0.6


@pytest.mark.parametrize(
    ("box", "box_stamp", "expected_message"),
    [
        ((math.nan, 0, 9, 9), 0, "not finite"),
        ((100, 100, 0, 0), 0, "empty"),
        ((900, 100, 20, 20), 0, "outside the 640x480"),
        (BACKGROUND_BOX, get_stamp(-90), "s old"),
        (BACKGROUND_BOX, get_stamp(900), "ahead of the images"),
    ],
)
def test_invalid_box_warns_once_and_keeps_the_target(
    pipeline, add_images, scene, scene_images, warnings, box, box_stamp, expected_message
):
    pipeline.select_target(SelectionRequest(scene.get_target_box(0)))
    add_images(0, 5)
    assert pipeline.select_target(SelectionRequest(Box(*box), box_stamp)) is None
    last_report = add_images(5, 10)[-1]
    assert last_report.result == track_images(scene_images[:10], scene.get_target_box(0))[-1]
    assert last_report.track_id == 1
    assert [expected_message in warning for warning in warnings] == [True]


@pytest.mark.parametrize(
    ("stamp_function", "expected_message"),
    [
        (lambda index: 0, "are zero"),
        (lambda index: get_stamp(0), "repeat"),
        (lambda index: get_stamp(index % 10), "went back"),
    ],
)
def test_irregular_stamps_do_not_stop_tracking(
    pipeline, add_images, scene, warnings, stamp_function, expected_message
):
    add_images(0, 3, stamp_function)
    pipeline.select_target(SelectionRequest(scene.get_target_box(2), stamp_function(2)))
    last_report = add_images(3, 25, stamp_function)[-1]
    assert compute_iou(last_report.result.box, scene.get_target_box(24)) > 0.6
    assert warnings
    assert all(expected_message in warning for warning in warnings)


def test_box_stamped_in_a_stream_gap_is_rejected(pipeline, add_images, scene, warnings):
    add_images(0, 10)
    add_images(55, 60)
    assert pipeline.select_target(SelectionRequest(scene.get_target_box(30), get_stamp(30))) is None
    assert ["no frame from then" in warning for warning in warnings] == [True]


def test_box_too_small_for_its_downscaled_frame_is_rejected(pipeline, warnings):
    frame = ensure_frame(np.zeros((1080, 1920, 3), np.uint8))
    for index in range(30):
        pipeline.add_image(frame, get_stamp(index))
    assert pipeline.select_target(SelectionRequest(Box(900, 500, 4, 4), get_stamp(0))) is None
    assert ["900,500,4,4 is too small" in warning for warning in warnings] == [True]


@pytest.mark.parametrize(
    ("box", "box_stamp"), [((900, 0, 9, 9), get_stamp(6)), (BACKGROUND_BOX, get_stamp(-90))]
)
def test_invalid_box_does_not_replace_a_pending_box(pipeline, add_images, scene, box, box_stamp):
    add_images(0, 3)
    pipeline.select_target(SelectionRequest(scene.get_target_box(5), get_stamp(5)))
    pipeline.select_target(SelectionRequest(Box(*box), box_stamp))
    assert add_images(3, 6)[-1].result.box == scene.get_target_box(5)


def test_box_does_not_wait_when_stamps_are_constant(pipeline, add_images, scene):
    add_images(0, 3, lambda index: get_stamp(0))
    pipeline.select_target(SelectionRequest(scene.get_target_box(3), get_stamp(3)))
    assert add_images(3, 4, lambda index: get_stamp(0))[0].result.box == scene.get_target_box(3)


def test_stamp_selects_the_new_frame_after_a_stamp_reset(pipeline, add_images, scene):
    add_images(0, 30)
    add_images(60, 70, lambda index: get_stamp(index - 60))
    assert (
        compute_iou(
            pipeline.select_target(
                SelectionRequest(scene.get_target_box(62), get_stamp(2))
            ).result.box,
            scene.get_target_box(69),
        )
        > 0.6
    )


def test_track_id_is_kept_after_a_loss(pipeline, add_images, scene, scene_images):
    pipeline.select_target(SelectionRequest(scene.get_target_box(0)))
    add_images(0, 5)
    pipeline.add_image(ensure_frame(scene_images[0] * 0), get_stamp(5))
    assert pipeline.state is TrackingState.LOST
    assert add_images(6, 10)[-1].track_id == 1
    assert pipeline.state is TrackingState.TRACKING


def test_stop_tracking_ends_the_track_and_discards_a_pending_box(pipeline, add_images, scene):
    pipeline.select_target(SelectionRequest(scene.get_target_box(0)))
    add_images(0, 3)
    pipeline.select_target(SelectionRequest(BACKGROUND_BOX, get_stamp(5)))
    pipeline.stop_tracking()
    assert [report.result for report in add_images(3, 8)] == [None] * 5
    assert pipeline.state is TrackingState.IDLE


@pytest.mark.parametrize("preceding_frame_count", [0, 5, 6, 20])
def test_result_is_independent_of_the_order_of_click_and_frame(
    pipeline, add_images, scene, scene_images, warnings, preceding_frame_count
):
    add_images(0, preceding_frame_count)
    pipeline.select_target(SelectionRequest(Point(*scene.get_target_box(5).centre), get_stamp(5)))
    last_report = add_images(preceding_frame_count, 30)[-1]
    assert (
        last_report.result
        == track_images_from_click(scene_images[5:30], scene.get_target_box(5).centre)[-1]
    )
    assert (last_report.track_id, warnings) == (1, [])


def test_delayed_click_catches_up_from_a_downscaled_frame(pipeline):
    scene = SyntheticScene(SceneSettings(1920, 1080, seconds=2))
    for index, frame in enumerate(scene):
        pipeline.add_image(frame, get_stamp(index))
    assert pipeline.history.get_frames_since(get_stamp(5))[0].is_downscaled
    report = pipeline.select_target(
        SelectionRequest(Point(*scene.get_target_box(5).centre), get_stamp(5))
    )
    assert compute_iou(report.result.box, scene.get_target_box(59)) > 0.6
    assert pipeline.select_target(SelectionRequest(Point(1920, 1080), get_stamp(5))).track_id == 2


@pytest.mark.parametrize(
    ("point", "click_stamp", "expected_message"),
    [
        ((math.inf, 0), 0, "not finite"),
        ((641, 100), 0, "outside the 640x480"),
        ((-1, 100), get_stamp(7), "outside the 640x480"),
        ((9, 9), get_stamp(-90), "s old"),
    ],
)
def test_invalid_click_warns_once_and_keeps_the_target(
    pipeline, add_images, scene, scene_images, warnings, point, click_stamp, expected_message
):
    pipeline.select_target(SelectionRequest(scene.get_target_box(0)))
    add_images(0, 5)
    assert pipeline.select_target(SelectionRequest(Point(*point), click_stamp)) is None
    last_report = add_images(5, 10)[-1]
    assert last_report.result == track_images(scene_images[:10], scene.get_target_box(0))[-1]
    assert last_report.track_id == 1
    assert [
        warning.startswith("ignored a click") and expected_message in warning
        for warning in warnings
    ] == [True]


def test_missing_click_model_rejects_the_click_and_keeps_the_target(
    pipeline, add_images, scene, warnings, monkeypatch
):
    monkeypatch.setattr(click_model, "FILE_NAME", "absent")
    click_model.load_shipped_click_model.cache_clear()
    pipeline.select_target(SelectionRequest(scene.get_target_box(0)))
    add_images(0, 2)
    assert pipeline.select_target(SelectionRequest(Point(9, 9))) is None
    assert pipeline.state is TrackingState.TRACKING
    assert ["absent is missing" in warning for warning in warnings] == [True]


def test_each_rejection_cause_has_a_distinct_fault_code(tracker, scene_images):
    faults = []
    pipeline = TrackingPipeline(tracker, HistorySettings(), faults.append)
    pipeline.add_image(ensure_frame(scene_images[0]), get_stamp(0))
    for box in (Box(9, 9, 0, 0), Box(9000, 9, 9, 9), Box(math.nan, 9, 9, 9)):
        pipeline.select_target(SelectionRequest(box))
    pipeline.select_target(SelectionRequest(BACKGROUND_BOX, NANOSECONDS_PER_SECOND))
    assert [fault.code for fault in faults] == [
        FaultCode.BOX_EMPTY,
        FaultCode.BOX_OUTSIDE_IMAGE,
        FaultCode.COORDINATES_NOT_FINITE,
        FaultCode.SELECTION_STAMP_NOT_IN_HISTORY,
    ]


def test_report_contains_the_duration_of_a_frozen_feed(pipeline, scene, scene_images):
    pipeline.select_target(SelectionRequest(scene.get_target_box(0)))
    reports = [
        pipeline.add_image(ensure_frame(scene_images[image_index]), get_stamp(index))
        for index, image_index in enumerate([0, 1, 1, 1, 1, 2])
    ]
    expected_seconds = pytest.approx([0, 0, 1 / 30, 2 / 30, 3 / 30, 0], abs=1e-3)
    assert [report.frozen_seconds for report in reports] == expected_seconds
    assert [report.is_feed_frozen for report in reports] == [False] * 4 + [True, False]


def test_frozen_duration_restarts_with_a_new_track(pipeline, scene, scene_images):
    pipeline.select_target(SelectionRequest(scene.get_target_box(0)))
    for index in range(6):
        report = pipeline.add_image(ensure_frame(scene_images[0]), get_stamp(index))
    assert report.is_feed_frozen
    assert (
        pipeline.select_target(
            SelectionRequest(scene.get_target_box(0), get_stamp(1))
        ).frozen_seconds
        == 0
    )


def test_change_between_grid_points_is_not_a_frozen_feed(pipeline, scene, scene_images):
    pipeline.select_target(SelectionRequest(scene.get_target_box(0)))
    for index in range(10):
        image = scene_images[0].copy()
        image[5, 5] = index
        assert not pipeline.add_image(ensure_frame(image), get_stamp(index)).is_feed_frozen
