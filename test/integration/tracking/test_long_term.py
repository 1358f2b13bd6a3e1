"""Target loss, distractor rejection and reacquisition."""

import cv2
import numpy as np
import pytest
from support.builders.sprites import build_sprite, build_video, render_sprites
from support.harnesses.tracking import compute_iou, track_images

from drci_ros import Tracker
from drci_ros.core.boxes import Box
from drci_ros.evaluation.robustness import inpaint_box
from drci_ros.inference.onnx_backend import OnnxBackend
from drci_ros.simulation.scene import SyntheticScene
from drci_ros.simulation.settings import SceneSettings

GAP_START_INDEX = 30
GAP_FRAME_COUNT = 60


def build_gap_images(gap_type, scene, scene_images):
    if gap_type == "black":
        return [np.zeros_like(scene_images[0])] * GAP_FRAME_COUNT
    inpainted_images = [
        inpaint_box(scene_images[index], scene.get_target_box(index))
        for index in range(GAP_START_INDEX, GAP_START_INDEX + GAP_FRAME_COUNT)
    ]
    return (
        inpainted_images
        if gap_type == "inpainted"
        else [image[::-1, ::-1] for image in inpainted_images]
    )


@pytest.mark.parametrize("gap_type", ["black", "cut", "inpainted"])
def test_target_is_lost_during_a_gap_and_reacquired_elsewhere(scene, scene_images, gap_type):
    shift_x, shift_y = -200, 130
    shifted_images = [
        np.roll(image, (shift_y, shift_x), (0, 1))
        for image in scene_images[GAP_START_INDEX : GAP_START_INDEX + 30]
    ]
    results = track_images(
        [
            *scene_images[:GAP_START_INDEX],
            *build_gap_images(gap_type, scene, scene_images),
            *shifted_images,
        ],
        scene.get_target_box(0),
    )
    gap = results[GAP_START_INDEX : GAP_START_INDEX + GAP_FRAME_COUNT]
    assert not any(result.found for result in gap)
    assert max(result.score for result in gap) < 0.5
    assert all(compute_iou(result.box, (0, 0, 640, 480)) > 0 for result in gap)
    x, y, w, h = scene.get_target_box(GAP_START_INDEX + 29)
    assert results[-1].found
    assert compute_iou(results[-1].box, (x + shift_x, y + shift_y, w, h)) > 0.6


@pytest.mark.parametrize("gap_type", ["black", "cut", "inpainted"])
def test_template_is_not_updated_during_a_gap(monkeypatch, scene, scene_images, gap_type):
    used_features, original_method = [], OnnxBackend.predict_candidates
    monkeypatch.setattr(
        OnnxBackend,
        "predict_candidates",
        lambda self, crop, features: (
            used_features.append(features) or original_method(self, crop, features)
        ),
    )
    track_images(scene_images[:GAP_START_INDEX], scene.get_target_box(0))
    call_count = len(used_features)
    track_images(
        [*scene_images[:GAP_START_INDEX], *build_gap_images(gap_type, scene, scene_images)],
        scene.get_target_box(0),
    )
    assert len(used_features) > 2 * call_count + 10
    first_features, *later_features = used_features[2 * call_count :]
    assert all(np.array_equal(features, first_features) for features in later_features)


@pytest.mark.parametrize("model", ["fast", "paper"])
@pytest.mark.parametrize("frame_rate", [5, 10])
def test_target_is_lost_after_two_seconds_of_frozen_feed(scene, scene_images, model, frame_rate):
    tracker = Tracker(model)
    images = [*[scene_images[1]] * (2 * frame_rate + 4), scene_images[2], scene_images[3]]
    tracker.init(scene_images[0], scene.get_target_box(0), 0)
    results = [tracker.update(image, index / frame_rate) for index, image in enumerate(images, 1)]
    assert all(result.found for result in results[: 2 * frame_rate])
    assert [(result.found, result.score) for result in results[-4:-2]] == [(False, 0)] * 2
    assert results[-1].found


def test_frozen_feed_timeout_is_sixty_frames_without_stamps(scene, scene_images):
    found = [
        result.found for result in track_images([scene_images[0]] * 64, scene.get_target_box(0))
    ]
    assert found == [True] * 61 + [False] * 3


def test_static_scene_is_not_frozen_while_a_small_target_or_noise_changes():
    target = build_sprite(1, side=10)
    # The target lies between the points of the sampled grid.
    moving_images = [render_sprites([(target, (303 + index % 2, 203))]) for index in range(80)]
    for images in (moving_images, build_video([[(target, (302, 203))]] * 80)):
        assert all(result.found for result in track_images(images, (302, 203, 10, 10)))


@pytest.mark.parametrize("background", ["textured", "flat"])
def test_identical_distractor_that_appears_far_away_during_an_occlusion_is_rejected(background):
    target, distractor = (build_sprite(1), (150, 200)), (build_sprite(1), (450, 200))
    frames = [[target]] * 20 + [[distractor]] * 90 + [[distractor, target]] * 15
    results = track_images(build_video(frames, background=background), (150, 200, 40, 40))
    assert not any(result.found for result in results[20:110])
    assert results[-1].found
    assert compute_iou(results[-1].box, (150, 200, 40, 40)) > 0.6


def test_known_distractor_is_rejected_after_a_black_feed():
    target, distractor_pixels = (build_sprite(1), (150, 200)), build_sprite(1)
    distractor_pixels[:14] = distractor_pixels[:14, :, ::-1]
    distractor, returned_target = (distractor_pixels, (450, 300)), (build_sprite(1), (300, 60))
    images = build_video(
        [[target, distractor]] * 30 + [[distractor]] * 60 + [[distractor, returned_target]] * 30
    )
    images[30:60] = [np.zeros_like(images[0])] * 30
    results = track_images(images, (150, 200, 40, 40))
    assert not any(result.found for result in results[30:90])
    assert results[-1].found
    assert compute_iou(results[-1].box, (300, 60, 40, 40)) > 0.6


@pytest.mark.parametrize(("size", "side"), [((1280, 720), 12), ((640, 480), 150)])
def test_lost_frame_runs_at_most_two_searches_and_one_template_encoding(
    monkeypatch, tracker, size, side
):
    distractors = [(build_sprite(seed, side), (60 + 170 * (seed - 2), 300)) for seed in (2, 3, 4)]
    before, gap, after = (
        render_sprites([*distractors, *target], size)
        for target in (
            [(build_sprite(1, side), (40, 40))],
            [],
            [(build_sprite(1, side), (420, 90))],
        )
    )
    tracker.init(before, (40, 40, side, side))
    assert all(tracker.update(before).found for _ in range(20))
    assert not tracker.update(gap).found
    calls = []
    for name in ("predict_candidates", "encode_template"):
        method = getattr(OnnxBackend, name)
        monkeypatch.setattr(
            OnnxBackend,
            name,
            lambda *arguments, name=name, method=method: calls.append(name) or method(*arguments),
        )
    for image in [gap] * 25 + [after] * 30:
        calls.clear()
        result = tracker.update(image)
        assert calls.count("predict_candidates") <= 2
        assert calls.count("encode_template") <= 1
        if result.found:
            break
    assert compute_iou(result.box, (420, 90, side, side)) > 0.5


def test_stamps_keep_a_fast_target_across_dropped_frames(tracker):
    frame_indices = [*range(10), 14, 15, 16, 21, 22]
    images = build_video(
        [[(build_sprite(1, 24), (20 + 22 * frame_index, 200))] for frame_index in frame_indices]
    )
    tracker.init(images[0], (20, 200, 24, 24), 0)
    for frame_index, image in zip(frame_indices[1:], images[1:], strict=True):
        result = tracker.update(image, frame_index / 30)
        assert result.found
        assert compute_iou(result.box, (20 + 22 * frame_index, 200, 24, 24)) > 0.5


@pytest.mark.parametrize("zoom", [1.04, 1 / 1.04])
def test_box_scales_with_a_zoom(scene, scene_images, zoom):
    box = scene.get_target_box(0)
    zoomed_images = [
        cv2.warpAffine(
            scene_images[0], cv2.getRotationMatrix2D(box.centre, 0, zoom**index), (640, 480)
        )
        for index in range(25)
    ]
    last_result = track_images(zoomed_images, box)[-1]
    assert last_result.found
    assert (
        compute_iou(
            last_result.box, Box.from_centre(*box.centre, box.w * zoom**24, box.h * zoom**24)
        )
        > 0.6
    )


@pytest.mark.parametrize("image_type", ["thermal", "low_light"])
def test_target_is_reacquired_in_thermal_and_low_light_images(image_type):
    scene = SyntheticScene(SceneSettings(width=640, height=480, seconds=2))
    generator = np.random.default_rng(0)
    images = [scene.render_image(index) for index in range(scene.frame_count)]
    images[30:] = [np.roll(image, -200, axis=1) for image in images[30:]]
    if image_type == "thermal":
        images = [20000 + 16 * image[..., 2].astype(np.uint16) for image in images]
    else:
        images = [image // 6 + generator.integers(0, 5, image.shape, np.uint8) for image in images]
    images[30:30] = [np.zeros_like(images[0])] * 30
    results = track_images(images, scene.get_target_box(0))
    x, y, w, h = scene.get_target_box(59)
    assert [result.found for result in results[:60]] == [True] * 30 + [False] * 30
    assert results[-1].found
    assert compute_iou(results[-1].box, (x - 200, y, w, h)) > 0.5


@pytest.mark.parametrize("frozen_frame_count", [40, 75])
def test_target_that_moved_during_a_frozen_feed_is_reacquired(frozen_frame_count):
    images = build_video(
        [[(build_sprite(1), (150, 200))]] * 10 + [[(build_sprite(1), (450, 100))]] * 30
    )
    images[10:10] = [images[9]] * frozen_frame_count
    last_result = track_images(images, (150, 200, 40, 40))[-1]
    assert last_result.found
    assert compute_iou(last_result.box, (450, 100, 40, 40)) > 0.6


@pytest.mark.parametrize("stamp_jump_seconds", [-0.001, -5, 2.5])
def test_irregular_stamp_does_not_switch_the_track_to_a_neighbour(tracker, stamp_jump_seconds):
    target, distractor = (build_sprite(1), (150, 200)), (build_sprite(2), (205, 200))
    initial_image, *images, last_image = build_video([[target, distractor]] * 30 + [[distractor]])
    tracker.init(initial_image, (150, 200, 40, 40), 10)
    assert all(
        tracker.update(image, 10 + index / 30).found for index, image in enumerate(images, 1)
    )
    assert not tracker.update(last_image, 10 + 29 / 30 + stamp_jump_seconds).found


def build_similar_sprite(difference_weight):
    return cv2.addWeighted(
        build_sprite(1), 1 - difference_weight, build_sprite(5), difference_weight, 0
    )


@pytest.mark.parametrize(("is_same_scene", "expected_found"), [(True, True), (False, False)])
def test_partial_match_is_accepted_only_in_the_scene_of_the_target(is_same_scene, expected_found):
    images = build_video([[(build_sprite(1), (150, 200))]] * 10 + [[]] * 40)
    later_images = build_video([[]] * 30)
    for image in later_images:
        if not is_same_scene:
            image[..., 0] += 100
        image[100:140, 450:490] = build_similar_sprite(0.4)
    results = track_images([*images, *later_images], (150, 200, 40, 40))
    assert any(result.found for result in results[10:]) == expected_found


def test_single_frame_match_after_a_long_absence_is_not_found():
    target = (build_sprite(1), (150, 200))
    frames = [[target]] * 10 + [[]] * 92 + [[target], [], [], []] * 6 + [[target]] * 15
    results = track_images(build_video(frames), (150, 200, 40, 40))
    assert not any(result.found for result in results[10:126])
    assert results[-1].found
