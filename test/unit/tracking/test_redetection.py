from unittest.mock import create_autospec

import numpy as np
import pytest

from drci_ros.core.boxes import Box
from drci_ros.images.frame import ensure_frame
from drci_ros.tracking.local_search import LocalSearch
from drci_ros.tracking.motion_model import LastKnownPosition
from drci_ros.tracking.proposals import ProposalGenerator
from drci_ros.tracking.redetection import (
    MAX_PENDING_CANDIDATE_COUNT,
    MAX_VERIFICATION_COUNT,
    Redetector,
)
from drci_ros.tracking.verification import Verifier

FRAME, BOX = ensure_frame(np.full((360, 640, 3), 90, np.uint8)), Box(300, 160, 40, 40)


def build_redetector(log_odds_sequence):
    """Returns a redetector with a threshold of 0, and its verifier, which has scripted results."""
    local_search = create_autospec(LocalSearch, instance=True)
    local_search.evaluate_proposal.return_value = BOX, 0.6
    verifier = create_autospec(Verifier, instance=True)
    verifier.last_position = LastKnownPosition(BOX)
    verifier.compute_reacquisition_log_odds.side_effect = log_odds_sequence
    proposal_generator = create_autospec(ProposalGenerator, instance=True)
    proposal_generator.tile_count = 1
    proposal_generator.select_proposal.return_value = None
    return Redetector(local_search, verifier, proposal_generator, 0.0), verifier


def run_redetection(redetector):
    return any(redetector.detect_target(FRAME, BOX, 2, can_verify=True) for _ in range(20))


@pytest.mark.parametrize(
    ("log_odds_sequence", "expected_found", "expected_verification_count"),
    [
        ([-0.2, -0.8, 0.3, 0.4], True, 4),
        ([-0.2, -1.2, 0.3, 0.4], False, 2),
        ([-0.5] * 20, False, MAX_VERIFICATION_COUNT),
    ],
)
def test_candidate_is_retried_while_it_is_within_the_noise_of_the_threshold(
    log_odds_sequence, expected_found, expected_verification_count
):
    redetector, verifier = build_redetector(log_odds_sequence)
    redetector.add_proposal(BOX)
    assert run_redetection(redetector) == expected_found
    assert verifier.compute_reacquisition_log_odds.call_count == expected_verification_count


def test_queue_of_detector_proposals_is_bounded():
    redetector, verifier = build_redetector([-8.0] * 20)
    for _ in range(100):
        redetector.add_proposal(BOX)
    run_redetection(redetector)
    assert verifier.compute_reacquisition_log_odds.call_count == MAX_PENDING_CANDIDATE_COUNT
