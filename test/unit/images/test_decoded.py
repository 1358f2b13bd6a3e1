import gc

import av
import cv2
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from drci_ros.core.boxes import Box
from drci_ros.images.decoded import wrap_video_frame
from drci_ros.images.frame import ensure_frame
from drci_ros.images.rotated import RotatedFrame
from drci_ros.tracking.crops import extract_crop, extract_square_gray_crop

COLOUR_FORMATS = [
    *("yuv420p", "yuvj420p", "yuv422p", "yuvj422p", "yuv444p", "nv12", "nv21", "yuyv422"),
    *("uyvy422", "yuv420p10le", "p010le", "yuva420p", "bgr24", "rgb24", "bgr0", "rgba", "gbrp"),
]


def create_gradient(width, height):
    corners = np.array([[[220, 40, 40], [40, 200, 60]], [[50, 60, 220], [200, 200, 90]]], np.uint8)
    return cv2.resize(corners, (width, height))


def create_video_frame(image, pixel_format, **options):
    return av.VideoFrame.from_ndarray(image, "bgr24").reformat(format=pixel_format, **options)


def assert_images_close(actual, expected, tolerance=3):
    assert actual.shape == expected.shape
    assert cv2.absdiff(actual, expected).mean() < tolerance


@pytest.mark.parametrize("size", [(320, 240), (203, 151)])
@pytest.mark.parametrize("pixel_format", COLOUR_FORMATS)
def test_pixel_formats_give_the_source_colours(pixel_format, size):
    image = create_gradient(*size)
    frame = wrap_video_frame(create_video_frame(image, pixel_format))
    gc.collect()
    assert_images_close(frame.to_bgr(), image)
    assert_images_close(frame.to_bgr()[-1:], image[-1:], 6)
    assert_images_close(frame.to_bgr((40, 30)), cv2.resize(image, (40, 30)))
    for step in (0.3, 1.2, 3):
        actual, expected = (
            extract_crop(source, (180, 20), step, 64) for source in (frame, ensure_frame(image))
        )
        assert_images_close(actual, expected)


@pytest.mark.parametrize("pixel_format", ["gray", "gray10le", "gray16le", "gray16be", "ya8"])
def test_gray_formats_keep_their_contrast(pixel_format):
    ramp = cv2.merge([np.tile(np.arange(256, dtype=np.uint8), (31, 1))] * 3)
    assert_images_close(wrap_video_frame(create_video_frame(ramp, pixel_format)).to_bgr(), ramp, 12)


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuyv422", "yuv420p10le"])
@pytest.mark.parametrize("colour_range", ["MPEG", "JPEG"])
@pytest.mark.parametrize("colourspace", ["ITU601", "ITU709"])
def test_colour_matrix_and_range_are_applied(colourspace, colour_range, pixel_format):
    image = create_gradient(64, 48)
    video_frame = create_video_frame(
        image, pixel_format, dst_colorspace=colourspace, dst_color_range=colour_range
    )
    frame = wrap_video_frame(video_frame)
    assert_images_close(frame.to_bgr(), image)
    assert_images_close(frame.read_region(2, 2, 60, 40), image[2:40, 2:60])


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuvj420p", "nv12"])
def test_planes_are_not_copied(pixel_format):
    video_frame = create_video_frame(create_gradient(70, 50), pixel_format)
    frame = wrap_video_frame(video_frame)
    np.frombuffer(video_frame.planes[0], np.uint8)[:] = 77
    assert (frame.sample_luma((8, 6)) == 77).all()
    assert frame.nbytes >= sum(plane.buffer_size for plane in video_frame.planes)


@given(
    st.sampled_from(["yuv420p", "yuv422p", "nv12"]),
    st.integers(0, 3),
    st.lists(st.integers(0, 21), min_size=2, max_size=2, unique=True).map(sorted),
    st.lists(st.integers(0, 21), min_size=2, max_size=2, unique=True).map(sorted),
)
def test_read_region_equals_slice_of_rotated_image(pixel_format, quarter_turns, columns, rows):
    assume(min(np.ptp(columns), np.ptp(rows)) > 1)  # As `SamplingGrid.compute_bounds` ensures.
    image = np.random.default_rng(0).integers(0, 256, (21, 33, 3), np.uint8)
    frame = wrap_video_frame(create_video_frame(image, pixel_format))
    full_image = np.vstack([frame.read_region(0, 0, 33, 10), frame.read_region(0, 10, 33, 21)])
    expected = np.rot90(full_image, quarter_turns)[slice(*rows), slice(*columns)]
    if quarter_turns:
        frame = RotatedFrame(frame, quarter_turns)
    actual = frame.read_region(columns[0], rows[0], columns[1], rows[1])
    np.testing.assert_allclose(actual.astype(int), expected, atol=1)


@pytest.mark.parametrize("quarter_turns", [1, 2, 3])
def test_rotated_frame_samples_like_a_rotated_copy(quarter_turns):
    image = create_gradient(320, 200)
    cv2.circle(image, (150, 90), 30, (255, 255, 255), -1)
    source = wrap_video_frame(create_video_frame(image, "yuv420p"))
    frame = RotatedFrame(source, quarter_turns)
    expected = ensure_frame(np.rot90(source.to_bgr(), quarter_turns).copy())
    assert_images_close(frame.to_bgr(), expected.to_bgr())
    assert_images_close(frame.to_bgr((30, 50)), expected.to_bgr((30, 50)))
    assert frame.sample_luma((8, 6)).shape == (6, 8)
    gray_crops = [
        extract_square_gray_crop(each, Box(60, 70, 80, 100), 20, 32) for each in (frame, expected)
    ]
    assert cv2.matchTemplate(*gray_crops, cv2.TM_CCOEFF_NORMED) > 0.99
    for step in (0.5, 3):
        crops = [extract_crop(each, (90, 120), step, 64, stretch=1.3) for each in (frame, expected)]
        assert_images_close(*crops, tolerance=1.5)


@pytest.mark.parametrize(
    ("attribute", "value"), [("colorspace", 3), ("color_trc", 3), ("color_trc", 18)]
)
def test_unusual_colour_tags_are_ignored(attribute, value):
    image = create_gradient(64, 48)
    video_frame = create_video_frame(image, "yuv420p")
    setattr(video_frame, attribute, value)
    assert_images_close(wrap_video_frame(video_frame).to_bgr(), image)


@given(
    st.sampled_from(["yuv420p", "yuv444p", "nv12", "nv21", "yuyv422", "uyvy422"]),
    st.tuples(st.integers(2, 40), st.integers(2, 40)),
    st.floats(1.1, 12),
)
def test_downscaled_frame_keeps_colour_for_any_size(pixel_format, size, factor):
    width = size[0] if "422" not in pixel_format else size[0] // 2 * 2
    image = np.full((size[1], width, 3), (200, 90, 40), np.uint8)
    frame = wrap_video_frame(create_video_frame(image, pixel_format)).downscale(factor)
    assert_images_close(frame.to_bgr(), image[: frame.height, : frame.width])


@pytest.mark.parametrize("pixel_format", ["yuv420p", "nv12", "yuyv422"])
def test_downscaled_frame_keeps_geometry_in_half_the_bytes_of_bgr(pixel_format):
    image = create_gradient(320, 240)
    source = RotatedFrame(wrap_video_frame(create_video_frame(image, pixel_format)), 1)
    frame = source.downscale(3.6)
    assert (frame.size, frame.nbytes) == ((60, 80), 60 * 80 * 1.5)
    assert_images_close(frame.to_bgr(), source.to_bgr(frame.size))


@pytest.mark.parametrize("pixel_format", ["yuv420p", "yuyv422", "bgr24"])
def test_checksum_detects_one_changed_pixel(pixel_format):
    images = [create_gradient(70, 50) for _ in range(3)]
    images[2][49, 69] = 0
    checksums = [
        wrap_video_frame(create_video_frame(image, pixel_format)).compute_checksum()
        for image in images
    ]
    assert checksums[0] == checksums[1] != checksums[2]
