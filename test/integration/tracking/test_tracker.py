import math
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders.encodings import ALL_ENCODINGS, encode_image
from support.harnesses.tracking import compute_iou, track_images

from drci_ros import DrciError, Tracker
from drci_ros.core.errors import BoxError
from drci_ros.images.raw import raw_frame


def test_tracker_follows_the_car(scene, scene_images):
    results = track_images(scene_images, scene.get_target_box(0))
    assert all(result.found for result in results)
    assert (
        min(compute_iou(result.box, scene.get_target_box(i)) for i, result in enumerate(results))
        > 0.5
    )


@pytest.mark.parametrize("encoding", ALL_ENCODINGS)
def test_tracker_follows_the_car_in_every_encoding(scene, scene_images, encoding):
    frames = [raw_frame(encode_image(image, encoding, padding=10)) for image in scene_images[:40:4]]
    last_result = track_images(frames, scene.get_target_box(0))[-1]
    assert last_result.found
    assert compute_iou(last_result.box, scene.get_target_box(36)) > 0.5


@pytest.mark.parametrize("encoding", ["rgb8", "bgra8", "rgba8"])
def test_results_are_independent_of_channel_order(scene, scene_images, encoding):
    frames = [raw_frame(encode_image(image, encoding, padding=58)) for image in scene_images[:20]]
    assert track_images(frames, scene.get_target_box(0)) == track_images(
        scene_images[:20], scene.get_target_box(0)
    )


def test_init_discards_all_state_of_the_previous_target(tracker, scene, scene_images):
    tracker.init(scene_images[50], (300, 200, 60, 40))
    for image in scene_images[51:60]:
        tracker.update(image)
    results = [
        tracker.init(scene_images[0], scene.get_target_box(0)),
        *map(tracker.update, scene_images[1:15]),
    ]
    assert results == track_images(scene_images[:15], scene.get_target_box(0))


def test_caller_can_reuse_its_image_buffer(tracker, scene, scene_images):
    buffer = scene_images[0].copy()
    results = [tracker.init(buffer, scene.get_target_box(0))]
    for image in scene_images[1:15]:
        buffer[:] = image
        results.append(tracker.update(buffer))
    assert results == track_images(scene_images[:15], scene.get_target_box(0))


@pytest.mark.parametrize("size", [(1280, 960), (320, 240), (854, 480)])
def test_tracking_continues_after_a_resolution_change(scene, scene_images, size):
    images = scene_images[:10] + [cv2.resize(image, size) for image in scene_images[10:20]]
    for index, result in list(enumerate(track_images(images, scene.get_target_box(0))))[10:]:
        assert result.found
        assert (
            compute_iou(
                result.box, scene.get_target_box(index).scale_to_resolution((640, 480), size)
            )
            > 0.5
        )


@pytest.mark.parametrize("gray_level", [0, 114, 255])
def test_target_is_lost_immediately_in_a_blank_feed_and_then_reacquired(
    scene, scene_images, gray_level
):
    blank_image = np.full_like(scene_images[0], gray_level)
    results = track_images(
        [*scene_images[:10], *[blank_image] * 30, *scene_images[10:20]], scene.get_target_box(0)
    )
    assert not any(result.found for result in results[10:40])
    assert results[-1].found
    assert compute_iou(results[-1].box, scene.get_target_box(19)) > 0.6


@pytest.mark.parametrize("direction", [(1, 0), (-1, 0), (0, 1), (0, -1)])
@pytest.mark.parametrize("background", ["flat", "noise"])
def test_target_is_lost_when_it_leaves_the_frame(direction, background):
    generator = np.random.default_rng(1)
    patch = cv2.resize(generator.integers(0, 256, (5, 5, 3), np.uint8), (40, 40))
    background_image = generator.normal(90, 6 * (background == "noise"), (480, 640, 3)).astype(
        np.uint8
    )
    start_position = np.array([300, 220]) + np.multiply(direction, (220, 140))
    positions = [start_position + 8 * index * np.array(direction) for index in range(75)]
    images = []
    for x, y in positions:
        translation = np.array([[1.0, 0, x], [0, 1, y]])
        images.append(
            cv2.warpAffine(
                patch, translation, (640, 480), background_image.copy(), 0, cv2.BORDER_TRANSPARENT
            )
        )
    results = track_images(images, (*start_position, 40, 40))
    assert all(result.found for result in results[:10])
    # The patch is completely outside the image from frame 15.
    assert not any(result.found for result in results[18:])


@pytest.mark.parametrize("box", [(100, 100, 0, 0), (math.nan, 1, 9, 9), (700, 10, 20, 20), (1, 2)])
def test_invalid_box_raises_and_keeps_the_target(tracker, scene, scene_images, box):
    tracker.init(scene_images[0], scene.get_target_box(0))
    with pytest.raises(BoxError):
        tracker.init(scene_images[0], box)
    assert (
        tracker.update(scene_images[1])
        == track_images(scene_images[:2], scene.get_target_box(0))[1]
    )


def test_update_before_init_raises(tracker, scene_images):
    with pytest.raises(DrciError, match="call init"):
        tracker.update(scene_images[0])


def test_regular_stamps_match_no_stamps_and_a_jump_resets_the_motion_model(
    tracker, scene, scene_images
):
    def track_with_stamps(stamps):
        tracker.init(scene_images[0], scene.get_target_box(0), stamps[0])
        return list(map(tracker.update, scene_images[1:12], stamps[1:]))

    regular_stamps = [10 + index / 30 for index in range(12)]
    assert (
        track_with_stamps(regular_stamps)
        == track_images(scene_images[:12], scene.get_target_box(0))[1:]
    )
    assert (
        track_with_stamps([*regular_stamps[:-1], 0.0])[-1]
        == track_with_stamps([*regular_stamps[:-1], 99.0])[-1]
        != track_with_stamps(regular_stamps)[-1]
    )


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(1, 90), st.integers(1, 90)), min_size=1, max_size=8),
    st.tuples(st.floats(0, 60), st.floats(0, 40), st.floats(1, 500), st.floats(1, 500)),
)
def test_results_are_finite_and_intersect_the_image(sizes, box):
    generator, tracker = np.random.default_rng(0), Tracker()
    tracker.init(generator.integers(0, 256, (48, 64, 3), np.uint8), box)
    for width, height in sizes:
        result = tracker.update(generator.integers(0, 256, (height, width), np.uint8))
        assert compute_iou(result.box, (0, 0, width, height)) > 0
        assert 0 <= result.score <= 1


def test_tracking_imports_no_torch_or_ros_and_sends_no_telemetry(tmp_path):
    program = """
import sys, numpy, drci_ros, drci_ros.cli.main
tracker = drci_ros.Tracker()
tracker.init(numpy.zeros((99, 99), "B"), (9, 9, 9, 9))
tracker.update(numpy.zeros((99, 99), "B"))
print({"torch", "rclpy"} & set(sys.modules))
"""
    # Telemetry would write a device id to the home directory. A CI variable would disable it.
    inherited_names = ("PATH", "PYTHONPATH", "LD_LIBRARY_PATH")
    environment = {name: os.environ.get(name, "") for name in inherited_names} | {
        "HOME": str(tmp_path)
    }
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output == "set()\n"
    assert not list(tmp_path.iterdir())


def test_paper_model_follows_the_car_and_loses_it_in_a_blank_feed(scene, scene_images):
    images = [*scene_images[:24:3], np.zeros_like(scene_images[0]), *scene_images[21:24]]
    results = track_images(images, scene.get_target_box(0), model="paper")
    assert [result.found for result in results[:9]] == [True] * 8 + [False]
    assert results[-1].found
    assert compute_iou(results[7].box, scene.get_target_box(21)) > 0.4
