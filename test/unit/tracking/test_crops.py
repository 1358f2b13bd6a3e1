import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.images.frame import ensure_frame
from drci_ros.tracking.crops import DEFAULT_PADDING_COLOUR, extract_crop

COORDINATES = np.dstack([*np.meshgrid(np.arange(200), np.arange(150)), np.zeros((150, 200))])
FRAME = ensure_frame(COORDINATES.astype(np.uint8))


def test_aligned_crop_equals_the_source_pixels():
    np.testing.assert_array_equal(
        extract_crop(FRAME, (58, 38), 1, 16)[..., :3], COORDINATES[30:46, 50:66]
    )


@given(st.floats(-100, 300), st.floats(-100, 250), st.floats(0.1, 20))
def test_each_crop_pixel_is_its_source_pixel_or_padding(x, y, step):
    pixels = extract_crop(FRAME, (x, y), step, 16)
    offsets = (np.arange(16) - 7.5) * step - 0.5
    source = np.dstack(np.meshgrid(x + offsets, y + offsets))
    inside_mask = ((source >= 0) & (source <= (199, 149))).all(axis=2)
    outside_mask = ((source < -1) | (source > (200, 150))).any(axis=2)
    np.testing.assert_allclose(pixels[inside_mask, :2], source[inside_mask], atol=0.6)
    assert (pixels[outside_mask, :3] == DEFAULT_PADDING_COLOUR[0]).all()
