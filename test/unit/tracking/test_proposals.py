import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from drci_ros.core.boxes import Box
from drci_ros.images.frame import ensure_frame
from drci_ros.tracking.appearance import extract_appearance
from drci_ros.tracking.proposals import ProposalGenerator

TEMPLATE_FEATURES = np.ones((1, 3, 25, 64), np.float32)


def build_frame(box, size=(960, 540)):
    image = np.random.default_rng(0).integers(80, 120, (size[1], size[0], 3), np.uint8)
    x, y, w, h = box
    image[y : y + h, x : x + w] = (30, 40, 220)
    return ensure_frame(image)


@settings(max_examples=30)
@given(st.integers(8, 90), st.integers(8, 90), st.integers(250, 860), st.integers(0, 440))
def test_target_is_the_first_proposal_at_any_position(w, h, x, y):
    initial_box, moved_box = Box(40, 40, w, h), Box(x, y, w, h)
    proposal_generator = ProposalGenerator(
        extract_appearance(build_frame(initial_box), initial_box, TEMPLATE_FEATURES).patch
    )
    frame = build_frame(moved_box)
    for _ in range(12):
        proposal_generator.scan_next_tile(frame, initial_box)
    proposal = proposal_generator.select_proposal(
        initial_box, cooldown_count=40, proximity_weight=0
    )
    assert (np.abs(np.subtract(proposal.centre, moved_box.centre)) <= (w / 2, h / 2)).all()
    assert proposal.repeat_count == 0
