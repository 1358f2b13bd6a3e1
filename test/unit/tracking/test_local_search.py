import numpy as np
import pytest

from drci_ros.tracking.local_search import Candidate, NearbyDistractors

CENTRE, STEP = (300, 200), 2
TARGET = Candidate(0.8, 0, 0, 40, 40)


def build_candidates(*xs):
    return np.array([(0.6, x, 0, 40, 40) for x in xs], np.float32).T


@pytest.fixture
def distractors():
    """Contains one distractor, 50 crop pixels to the right of the target."""
    distractors = NearbyDistractors()
    distractors.update_positions(build_candidates(0, 3, 50), CENTRE, STEP, TARGET, None)
    return distractors


def test_only_a_candidate_seen_next_to_the_target_is_a_distractor(distractors):
    likelihoods = distractors.compute_likelihoods(build_candidates(3, 55, -50), CENTRE, STEP)
    assert likelihoods.tolist() == [0, 1, 0]


def test_distractors_move_with_the_camera_shift(distractors):
    distractors.apply_camera_shift((-200, 0))
    likelihoods = distractors.compute_likelihoods(build_candidates(50, -50), CENTRE, STEP)
    assert likelihoods.tolist() == [0, 1]


def test_only_known_distractors_are_tracked_while_the_target_is_unconfirmed(distractors):
    for x in (60, 70):
        candidates = build_candidates(x, -50)
        likelihoods = distractors.compute_likelihoods(candidates, CENTRE, STEP)
        distractors.update_positions(
            candidates, CENTRE, STEP, Candidate(0.05, x, 0, 40, 40), likelihoods
        )
    known_likelihood, new_object_likelihood = distractors.compute_likelihoods(
        build_candidates(80, -50), CENTRE, STEP
    )
    assert 0.9 < known_likelihood < 1
    assert new_object_likelihood == 0
