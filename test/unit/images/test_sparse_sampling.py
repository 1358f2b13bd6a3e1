"""Crops of large targets are sampled without converting or decoding every pixel."""

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.builders.encodings import ALL_ENCODINGS, encode_image
from support.harnesses.tracking import compute_iou

from drci_ros import Tracker
from drci_ros.images.compressed import CompressedFrame, DecodeHint
from drci_ros.images.frame import ensure_frame
from drci_ros.images.raw import raw_frame
from drci_ros.tracking.crops import extract_crop

SMOOTH_IMAGE = cv2.resize(
    np.random.default_rng(0).integers(30, 220, (6, 8, 3), np.uint8),
    (640, 480),
    interpolation=cv2.INTER_CUBIC,
)


def encode_jpeg(image):
    return cv2.imencode(".jpg", image)[1]


@given(st.sampled_from(ALL_ENCODINGS), st.floats(4, 12), st.floats(-50, 700), st.floats(-50, 550))
def test_sparse_crop_matches_crop_of_converted_image(encoding, step, x, y):
    frame = raw_frame(encode_image(SMOOTH_IMAGE, encoding))
    sparse_crop, dense_crop = (
        extract_crop(source, (x, y), step, 64) for source in (frame, ensure_frame(frame.to_bgr()))
    )
    # The points within a pixel of the image border are padded, not blended.
    assert np.percentile(cv2.absdiff(sparse_crop, dense_crop), 93) <= 3
    assert cv2.absdiff(sparse_crop, dense_crop).mean() < 2.5


@pytest.mark.parametrize("encoding", ["mono16", "yuyv", "nv12", "bayer_rggb8", "bayer_grbg16"])
def test_sparse_crop_does_not_call_read_region(encoding):
    frame = raw_frame(encode_image(SMOOTH_IMAGE, encoding))
    frame.read_region = None
    assert extract_crop(frame, (320, 240), 5, 64).std() > 10


@pytest.mark.parametrize(("step", "scale"), [(1.9, 1), (2, 2), (7, 4), (30, 8)])
def test_jpeg_crop_is_independent_of_decode_hint(step, scale):
    crops = []
    for decode_hint in (DecodeHint(1), DecodeHint(4)):
        frame = CompressedFrame(encode_jpeg(SMOOTH_IMAGE[:479, :639]), decode_hint=decode_hint)
        frame.set_min_sampling_step(step)
        crops.append(extract_crop(frame, (300, 200), step, 12))
        assert (frame.size, frame.to_bgr().shape, decode_hint.scale) == (
            (639, 479),
            (479, 639, 3),
            scale,
        )
    assert np.array_equal(*crops)
    assert (
        cv2.absdiff(crops[0], extract_crop(ensure_frame(SMOOTH_IMAGE), (300, 200), step, 12)).max()
        <= 6
    )


def test_large_target_needs_one_reduced_decode_per_frame(scene, scene_images, monkeypatch):
    size, decode_hint, tracker, decode_flags = (2560, 1920), DecodeHint(), Tracker(), []
    jpegs = [encode_jpeg(cv2.resize(image, size)) for image in scene_images[:12]]
    tracker.init(
        CompressedFrame(jpegs[0], decode_hint=decode_hint),
        scene.get_target_box(0).scale_to_resolution(scene.size, size),
    )
    tracker.update(CompressedFrame(jpegs[1], decode_hint=decode_hint))
    imdecode = cv2.imdecode
    monkeypatch.setattr(
        cv2, "imdecode", lambda data, flags: decode_flags.append(flags) or imdecode(data, flags)
    )
    results = [tracker.update(CompressedFrame(data, decode_hint=decode_hint)) for data in jpegs[2:]]
    assert decode_flags == [cv2.IMREAD_REDUCED_COLOR_2] * 10
    assert (
        compute_iou(results[-1].box, scene.get_target_box(11).scale_to_resolution(scene.size, size))
        > 0.6
    )
