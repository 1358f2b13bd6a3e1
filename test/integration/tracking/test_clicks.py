import math
import subprocess
import sys

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders.encodings import encode_image
from support.harnesses.tracking import compute_iou, track_images

from drci_ros import DrciError, Tracker
from drci_ros.images.raw import raw_frame
from drci_ros.simulation.scene import SyntheticScene
from drci_ros.simulation.settings import SceneSettings

FRACTIONS = st.floats(0, 1)


@pytest.fixture(scope="module")
def shared_tracker():
    return Tracker()


@pytest.mark.parametrize("model", ["fast", "paper"])
def test_init_point_starts_any_model_on_the_estimated_box(scene, scene_images, model):
    tracker = Tracker(model)
    initial_result = tracker.init_point(scene_images[0], scene.get_target_box(0).centre)
    assert initial_result.found
    assert compute_iou(initial_result.box, scene.get_target_box(0)) > 0.6
    assert (
        tracker.update(scene_images[1])
        == track_images(scene_images[:2], initial_result.box, model=model)[1]
    )


@pytest.mark.parametrize("size", [(320, 240), (1280, 720), (3840, 2160)])
@pytest.mark.parametrize("relative_offset", [(0, 0), (0.2, -0.15)])
def test_estimated_box_is_accurate_at_any_resolution_and_click_offset(
    shared_tracker, size, relative_offset
):
    scene = SyntheticScene(SceneSettings(*size))
    box = scene.get_target_box(0)
    point = box.centre + np.multiply(relative_offset, box[2:])
    assert compute_iou(shared_tracker.init_point(scene.render_image(0), point).box, box) > 0.6


@pytest.mark.parametrize(("w", "h"), [(10, 10), (16, 44), (90, 40), (300, 220)])
def test_estimated_box_matches_the_object_size_and_aspect_ratio(shared_tracker, w, h):
    background = np.random.default_rng(0).integers(90, 120, (90, 160, 3), np.uint8)
    image = cv2.resize(background, (1280, 720))
    cv2.ellipse(image, ((500, 400), (w, h), 0), (30, 40, 220), -1, cv2.LINE_AA)
    box = shared_tracker.init_point(image, (500, 400)).box
    assert compute_iou(box, (500.5 - w / 2, 400.5 - h / 2, w, h)) > 0.5


@settings(max_examples=40)
@given(st.integers(2, 200), st.integers(1, 200), FRACTIONS, FRACTIONS, st.sampled_from([1, 256]))
def test_estimated_box_contains_the_click_and_is_inside_the_image(
    shared_tracker, w, h, fraction_x, fraction_y, noise_range
):
    image = np.random.default_rng(0).integers(0, noise_range, (h, w, 3), np.uint8)
    x, y = fraction_x * w, fraction_y * h
    box = shared_tracker.init_point(image, (x, y)).box
    assert min(box.w, box.h) >= 1
    assert 0 <= box.x <= x <= box.x + box.w + 1e-9 <= w + 1e-6
    assert 0 <= box.y <= y <= box.y + box.h + 1e-9 <= h + 1e-6


def test_mirrored_image_gives_the_mirrored_box(shared_tracker, scene, scene_images):
    x, y = scene.get_target_box(0).centre
    box = shared_tracker.init_point(scene_images[0], (x, y)).box
    mirrored_box = shared_tracker.init_point(scene_images[0][:, ::-1], (640 - x, y)).box
    assert compute_iou(mirrored_box, box._replace(x=640 - box.x - box.w)) > 0.97


@pytest.mark.parametrize(
    ("encoding", "min_iou"), [("rgb8", 0.999), ("bgra8", 0.999), ("nv21", 0.8), ("mono16", 0.6)]
)
def test_estimated_box_is_similar_in_every_encoding(
    shared_tracker, scene, scene_images, encoding, min_iou
):
    images = scene_images[0], raw_frame(encode_image(scene_images[0], encoding))
    boxes = [
        shared_tracker.init_point(image, scene.get_target_box(0).centre).box for image in images
    ]
    assert compute_iou(*boxes) > min_iou


@pytest.mark.parametrize(
    ("point", "expected_message"),
    [
        ((math.nan, 9), "not finite"),
        ((9, -math.inf), "not finite"),
        ((-0.5, 9), "outside the 640x480"),
        ((9, 480.5), "outside the 640x480"),
        *((value, "two numbers") for value in (None, 9, "12", (9,), (9, 9, 9, 9), (10**400, 9))),
    ],
)
def test_invalid_point_raises_and_keeps_the_target(
    tracker, scene, scene_images, point, expected_message
):
    tracker.init(scene_images[0], scene.get_target_box(0))
    with pytest.raises(DrciError, match=expected_message):
        tracker.init_point(scene_images[1], point)
    assert (
        tracker.update(scene_images[1])
        == track_images(scene_images[:2], scene.get_target_box(0))[1]
    )


def test_init_point_imports_no_torch():
    program = (
        "import sys, numpy, drci_ros\n"
        "drci_ros.Tracker().init_point(numpy.zeros((99, 99), 'B'), (9, 9))\n"
        "sys.exit('torch' in sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
