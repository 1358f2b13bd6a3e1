import numpy as np
import pytest

from drci_ros.core.boxes import Box
from drci_ros.images.frame import ensure_frame
from drci_ros.inference.tracking_settings import LongTermSettings
from drci_ros.tracking.camera_motion import CameraShift
from drci_ros.tracking.verification import Verifier

FRAME, BOX = ensure_frame(np.full((360, 640, 3), 90, np.uint8)), Box(300, 160, 40, 40)
SETTINGS = LongTermSettings()
INITIAL_DESCRIPTOR, CHANGED_DESCRIPTOR = np.array([[1, 0], [0.6, 0.8]], np.float32)


@pytest.fixture
def verifier():
    return Verifier(FRAME, BOX, INITIAL_DESCRIPTOR, SETTINGS)


@pytest.mark.parametrize(
    ("score", "is_known_distractor", "expected_found"),
    [(0.7, False, True), (0.3, False, False), (0.7, True, False)],
)
def test_changed_appearance_is_accepted_for_a_well_matched_box_that_a_gimbal_holds(
    verifier, score, is_known_distractor, expected_found
):
    if is_known_distractor:
        verifier.appearance_model.add_distractor_view(CHANGED_DESCRIPTOR)
    verifier.last_position.advance_frame(CameraShift(x=60), 1 / 30)
    verifier.require_appearance_check()
    verifier.check_continuity(BOX, score)
    log_odds = verifier.compute_tracking_log_odds(FRAME, BOX, score, CHANGED_DESCRIPTOR)
    assert (log_odds > SETTINGS.lose_evidence) == expected_found


def test_log_odds_fall_with_the_absence_but_an_exact_match_stays_acceptable(verifier):
    distant_box, log_odds = BOX._replace(x=10), []
    verifier.last_position.has_scene_cut = True
    for age_seconds in (3, 40, 600, 86400):
        verifier.last_position.age_seconds = age_seconds
        log_odds.append(
            verifier.compute_reacquisition_log_odds(FRAME, distant_box, 0.8, INITIAL_DESCRIPTOR)
        )
    assert (np.diff(log_odds) < 0).all()
    assert log_odds[-1] > SETTINGS.return_evidence


@pytest.mark.parametrize(
    ("is_occluded", "offset_pixels", "expected_recorded"),
    [(True, 60, False), (True, 95, True), (False, 60, True)],
)
def test_object_near_an_occlusion_is_not_recorded_as_a_distractor(
    verifier, is_occluded, offset_pixels, expected_recorded
):
    verifier.record_position(BOX, is_occluded=is_occluded)
    box = BOX._replace(x=BOX.x + offset_pixels)
    verifier.compute_reacquisition_log_odds(FRAME, box, 0.4, CHANGED_DESCRIPTOR)
    assert verifier.appearance_model.is_known_distractor(CHANGED_DESCRIPTOR) == expected_recorded


@pytest.mark.parametrize(("right_colour", "expected_gain"), [((90, 160, 90), True), (150, False)])
def test_known_scene_after_a_cut_raises_the_log_odds_only_in_colour(right_colour, expected_gain):
    image = np.full((360, 640, 3), 90, np.uint8)
    image[:, 400:] = right_colour
    frame, log_odds = ensure_frame(image), []
    for has_scene_cut in (False, True):
        verifier = Verifier(frame, BOX, INITIAL_DESCRIPTOR, SETTINGS)
        verifier.last_position.age_seconds = 60
        verifier.last_position.has_scene_cut = has_scene_cut
        log_odds.append(
            verifier.compute_reacquisition_log_odds(frame, BOX, 0.8, INITIAL_DESCRIPTOR)
        )
    assert (log_odds[1] > log_odds[0] + 1) == expected_gain
