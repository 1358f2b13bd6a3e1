from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.builders.encodings import ALL_ENCODINGS, GRAY_ENCODINGS, encode_image

from drci_ros.core.errors import ImageError
from drci_ros.images.frame import ensure_frame
from drci_ros.images.raw import NATIVE_ENCODINGS, normalise_to_uint16, raw_frame
from drci_ros.tracking.crops import extract_crop

BAR_COLOURS = np.array(
    [[0, 0, 0], [255, 255, 255], [200, 40, 20], [30, 190, 60], [20, 50, 210]], np.uint8
)
COLOUR_BARS_IMAGE = np.repeat(np.repeat(BAR_COLOURS[None], 48, axis=0), 14, axis=1)
NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (24, 36, 3), np.uint8)


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("padding", [0, 7, 58])
@pytest.mark.parametrize("encoding", ALL_ENCODINGS)
def test_colours_round_trip_in_each_encoding(encoding, padding, big_endian):
    frame = raw_frame(
        encode_image(COLOUR_BARS_IMAGE, encoding, padding=padding, big_endian=big_endian)
    )
    gray = cv2.cvtColor(BAR_COLOURS[None], cv2.COLOR_BGR2GRAY).T.repeat(3, axis=1)
    expected = gray if encoding in GRAY_ENCODINGS else BAR_COLOURS
    assert frame.size == (70, 48)
    np.testing.assert_allclose(frame.to_bgr()[24, 7::14].astype(int), expected, atol=3)
    np.testing.assert_allclose(
        extract_crop(frame, (35, 24), 14, 5)[2, :, :3].astype(int), expected, atol=3
    )
    black, white, *_ = frame.sample_luma((10, 4))[2, 1::2]
    assert black <= 16
    assert white >= 235


@given(st.sampled_from(ALL_ENCODINGS), st.data())
def test_read_region_equals_slice_of_full_image(encoding, data):
    frame = raw_frame(encode_image(NOISE_IMAGE, encoding, padding=4))
    left, top = data.draw(st.integers(0, 35)), data.draw(st.integers(0, 23))
    right, bottom = (
        data.draw(st.integers(left + 1, 36)),
        data.draw(st.integers(top + 1, 24)),
    )
    full_image = frame.read_region(0, 0, 36, 24)
    np.testing.assert_array_equal(
        frame.read_region(left, top, right, bottom), full_image[top:bottom, left:right]
    )


@given(
    st.sampled_from(NATIVE_ENCODINGS),
    st.integers(0, 9),
    st.integers(0, 9),
    st.integers(0, 80),
    st.integers(0, 800),
)
def test_arbitrary_buffer_is_read_or_raises_image_error(encoding, width, height, step, byte_count):
    image = SimpleNamespace(
        encoding=encoding,
        width=width,
        height=height,
        step=step,
        is_bigendian=0,
        data=bytes(byte_count),
    )
    try:
        frame = raw_frame(image)
    except ImageError:
        return
    assert frame.to_bgr().shape == (frame.height, width, 3)
    assert frame.sample_luma((8, 6)).shape == (6, 8)


@pytest.mark.parametrize("encoding", ALL_ENCODINGS)
def test_buffer_truncated_by_one_byte_is_rejected(encoding):
    image = encode_image(COLOUR_BARS_IMAGE, encoding)
    image.data.pop()
    with pytest.raises(ImageError, match="truncated"):
        raw_frame(image)


@pytest.mark.parametrize(
    ("changed_fields", "expected_message"),
    [
        ({"step": 100}, "step of 100"),
        ({"width": 0}, "empty"),
        ({"width": 1, "height": 1}, "a single pixel"),
        ({"width": 10**6}, "limits"),
        ({"encoding": "h264"}, "unknown encoding 'h264'.*nv21"),
        ({"encoding": "yuyv", "width": 69}, "even width"),
    ],
)
def test_invalid_header_error_names_cause(changed_fields, expected_message):
    with pytest.raises(ImageError, match=expected_message):
        raw_frame(SimpleNamespace(**vars(encode_image(COLOUR_BARS_IMAGE, "bgr8")) | changed_fields))


@pytest.mark.parametrize(
    ("encoding", "width", "step", "byte_count"),
    [("bgr8", 642, 1984, 952320), ("nv21", 640, 640, 460800)],
)
def test_v4l2_buffer_layouts_are_read(encoding, width, step, byte_count):
    pixels = cv2.resize(COLOUR_BARS_IMAGE, (width, 480), interpolation=cv2.INTER_NEAREST)
    image = encode_image(pixels, encoding, padding=step - encode_image(pixels, encoding).step)
    assert len(image.data) == byte_count
    np.testing.assert_allclose(
        raw_frame(image).to_bgr()[-1, 64::128].astype(int), BAR_COLOURS, atol=3
    )


def test_nv12_height_may_include_chroma_rows():
    image = encode_image(COLOUR_BARS_IMAGE, "nv12")
    expected = raw_frame(image).to_bgr()
    image.height = 72
    np.testing.assert_array_equal(raw_frame(image).to_bgr(), expected)


def test_contrast_stretch_ignores_hot_regions_and_dead_pixels():
    samples = np.tile(np.arange(8000, 8100, dtype=np.uint16), (100, 1))
    samples[:15, :15], samples[50, ::9] = 60000, 0
    row = ensure_frame(samples).to_bgr()[80, :, 0].astype(int)
    assert row[-1] - row[0] > 35


def test_contrast_stretch_preserves_small_target_on_uniform_background():
    samples = np.full((512, 640), 8000, np.uint16)
    samples[100:104, 200:204] = 8040
    pixels = ensure_frame(samples).to_bgr().astype(int)
    assert pixels[101, 201, 0] - pixels[0, 0, 0] > 100


def test_normalise_to_uint16_preserves_order_and_maps_nan_to_zero():
    normalised = normalise_to_uint16(np.array([[-5, np.nan, 0, 15]], np.float32))
    assert normalised.tolist() == [[0, 0, 16384, 65535]]


@pytest.mark.parametrize(
    "image",
    [
        None,
        np.zeros((4, 4), float),
        np.zeros((4, 4, 2), "B"),
        np.zeros(4, "B"),
        np.zeros((0, 4), "B"),
    ],
)
def test_ensure_frame_rejects_invalid_arrays(image):
    with pytest.raises(ImageError):
        ensure_frame(image)
