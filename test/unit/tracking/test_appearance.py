import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.tracking.appearance import GALLERY_CAPACITY, DescriptorGallery


@given(st.integers(0, 2**16))
def test_full_gallery_keeps_its_first_and_rare_descriptors(seed):
    first, rare, common = np.eye(8, dtype=np.float32)[:3]
    gallery, generator = DescriptorGallery(8), np.random.default_rng(seed)
    gallery.add_descriptor(first)
    gallery.add_descriptor(rare)
    for _ in range(3 * GALLERY_CAPACITY):
        descriptor = (first if generator.random() < 0.5 else common) + generator.normal(0, 0.05, 8)
        gallery.add_descriptor(descriptor / np.linalg.norm(descriptor))
    assert gallery.compute_max_similarity(first) == gallery.compute_max_similarity(rare) == 1
