"""Burnt-in overlays, frozen feeds through a lossy encoder, and changes of thermal polarity."""

import cv2
import numpy as np
import pytest
from support.builders.sprites import build_sprite, build_video, render_sprites
from support.harnesses.tracking import compute_iou, track_images

from drci_ros import Tracker
from drci_ros.evaluation.camera_faults import (
    add_overlay,
    draw_crosshair,
    draw_telemetry,
    transcode_images,
)
from drci_ros.evaluation.robustness import LabelledImage

SIZE = (640, 360)


def build_labelled_images(pixels, frame_count):
    """The sprite crosses the background at 3 pixels per frame."""
    corners = [(250 + 3 * index, 170) for index in range(frame_count)]
    images = build_video([[(pixels, corner)] for corner in corners], size=SIZE)
    labels = [np.array([*corner, *pixels.shape[1::-1]], float) for corner in corners]
    return list(map(LabelledImage, images, labels))


def draw_green_reticle(image):
    cv2.circle(image, (320, 180), 14, (0, 255, 0), 2, cv2.LINE_AA)


def assert_target_is_kept(images, labels):
    results = track_images(list(images), labels[0])
    assert all(result.found for result in results[-5:])
    assert compute_iou(results[-1].box, labels[-1]) > 0.5


@pytest.mark.parametrize("is_encoded", [False, True])
@pytest.mark.parametrize(
    ("draw_overlay", "centred_frame_count"),
    [(draw_crosshair, 1), (draw_crosshair, 20), (draw_green_reticle, 1), (draw_telemetry, 1)],
)
def test_target_that_leaves_an_overlay_is_kept(draw_overlay, centred_frame_count, is_encoded):
    source = build_labelled_images(build_sprite(1, 22) // 2, centred_frame_count + 20)
    images, labels = zip(*add_overlay(source, draw_overlay, centred_frame_count), strict=True)
    assert_target_is_kept(transcode_images(images) if is_encoded else images, labels)


def test_target_that_leaves_a_crosshair_in_a_static_scene_is_kept():
    corners = [(309 + 5 * index, 169) for index in range(20)]
    images = build_video([[(build_sprite(1, 22) // 2, corner)] for corner in corners], size=SIZE)
    for image in images:
        draw_crosshair(image)
    assert_target_is_kept(images, [(*corner, 22, 22) for corner in corners])


@pytest.mark.parametrize("draw_overlay", [None, draw_crosshair])
def test_target_that_is_held_in_the_centre_stays_found(draw_overlay):
    source = build_labelled_images(build_sprite(1, 30), 80)
    images, labels = zip(*add_overlay(source, draw_overlay, len(source)), strict=True)
    results = track_images(images, labels[0])
    assert all(result.found and compute_iou(result.box, labels[0]) > 0.5 for result in results)


@pytest.mark.parametrize("level", [0, 255])
def test_thin_uniform_target_that_is_held_in_the_centre_is_not_an_overlay(level):
    background = render_sprites([], SIZE)
    images = [np.roll(background, 3 * index, axis=1) for index in range(30)]
    for image in images:
        image[168:192, 318:323] = level
    assert all(result.found for result in track_images(images, (316, 167, 9, 26)))


@pytest.mark.parametrize("is_camera_moving", [False, True])
def test_frozen_feed_through_an_encoder_is_lost_and_then_reacquired(is_camera_moving):
    source = build_labelled_images(build_sprite(1), 45)
    if is_camera_moving:
        source = list(add_overlay(source, None, len(source)))
    images, labels = zip(*source[:12], *[source[11]] * 90, *source[30:], strict=True)
    results = track_images(list(transcode_images(images)), labels[0])
    assert all(result.found for result in results[:12])
    assert not any(result.found for result in results[75:102])
    assert results[-1].found
    assert compute_iou(results[-1].box, labels[-1]) > 0.6


@pytest.mark.parametrize(
    ("speeds", "is_encoded"),
    [([], True), ([4] * 8 + [3, 3, 2, 2, 1, 1, 0.5, 0.25], True), ([4] * 8, False)],
    ids=["static", "decelerates", "stops_abruptly_with_sensor_noise"],
)
def test_static_live_scene_is_not_frozen(speeds, is_encoded):
    scene = render_sprites([(build_sprite(1), (100, 70))], (320, 184))
    generator, images = np.random.default_rng(0), []
    for shift in np.cumsum([0, *speeds, *[0] * 75]):
        image = cv2.warpAffine(scene, np.array([[1.0, 0, shift], [0, 1, 0]]), (320, 184))
        images.append(cv2.add(image, generator.integers(0, 5, image.shape, np.uint8)))
    images = list(transcode_images(images)) if is_encoded else images
    assert all(result.found for result in track_images(images, (100, 70, 40, 40)))


def test_tiny_target_that_moves_in_a_noiseless_scene_changes_the_frame_comparison():
    # The target lies between the points of the whole frame's grid.
    images = [render_sprites([(build_sprite(1, 10), (303 + offset, 203))]) for offset in (0, 1)]
    tracker = Tracker()
    tracker.init(images[0], (303, 203, 10, 10))
    for index in range(1, 5):
        tracker.update(images[index % 2])
        assert not tracker.frame_comparison.is_unchanged


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_target_is_kept_through_two_changes_of_polarity(scene, scene_images, dtype):
    images = [cv2.cvtColor(image, cv2.COLOR_BGR2GRAY) for image in scene_images[:36]]
    images[12:24] = [255 - image for image in images[12:24]]
    if dtype == np.uint16:
        images = [20000 + 16 * image.astype(dtype) for image in images]
    for index, result in enumerate(track_images(images, scene.get_target_box(0))):
        assert result.found
        assert compute_iou(result.box, scene.get_target_box(index)) > 0.5
