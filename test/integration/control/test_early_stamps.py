"""Fresh frames with early stamps must steer. Old frames have the same stamps, and must not."""

import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.harnesses import follow_loop
from support.harnesses.gimbal_loop import build_controller, compute_ground_position, run_gimbal_loop

from drci_ros.control.follow import FollowSupervisor
from drci_ros.control.line_of_sight import LineOfSightEstimator
from drci_ros.control.ranging import TargetLocator
from drci_ros.control.settings import LineOfSightSettings

STAMP_AGE_SECONDS = 0.8


def shift_stamps(patch, get_age_seconds):
    """The harnesses stamp each frame on arrival."""
    for owner, name in [
        (LineOfSightEstimator, "add_bearing"),
        (LineOfSightEstimator, "add_tracking_result"),
        (FollowSupervisor, "add_detection"),
        (TargetLocator, "set_camera_model"),
    ]:
        original_method = getattr(owner, name)

        def call_method(self, stamp, *arguments, method=original_method):
            return method(
                self, stamp - get_age_seconds(arguments[-1].monotonic_seconds), *arguments
            )

        patch.setattr(owner, name, call_method)


def get_target_position(_time):
    return compute_ground_position(math.radians(10))


def compute_single_turn(time):
    return math.radians(np.interp(time, (1, 1.4), (0, 20)))


@pytest.mark.parametrize("age_seconds", [0.4, STAMP_AGE_SECONDS, 1.4])
def test_one_turn_of_the_aircraft_measures_early_stamps(monkeypatch, age_seconds):
    shift_stamps(monkeypatch, lambda _: age_seconds)
    controller = build_controller()
    log = run_gimbal_loop(controller, get_target_position, 6, heading=compute_single_turn)
    assert controller.line_of_sight.delay_seconds == pytest.approx(0.1 - age_seconds, abs=0.03)
    assert log.get_max_error_after(5) < 0.5


def test_gimbal_steers_when_the_stamps_become_correct(monkeypatch):
    shift_stamps(monkeypatch, lambda time: STAMP_AGE_SECONDS * (time < 5))
    controller = build_controller()
    run_gimbal_loop(controller, get_target_position, 6, heading=compute_single_turn)
    assert controller.fault is None


def test_negative_camera_delay_steers_without_a_turn(monkeypatch):
    shift_stamps(monkeypatch, lambda _: STAMP_AGE_SECONDS)
    log = run_gimbal_loop(build_controller(0.1 - STAMP_AGE_SECONDS), get_target_position, 2)
    assert log.get_max_error_after(1.5) < 0.5


def test_negative_camera_delay_still_rejects_old_frames(monkeypatch):
    shift_stamps(monkeypatch, lambda _: STAMP_AGE_SECONDS + 0.7)
    controller = build_controller(-STAMP_AGE_SECONDS)
    assert not run_gimbal_loop(controller, get_target_position, 2, delay=0.7).rates


@settings(max_examples=15)
@given(st.floats(0.62, 2), st.floats(0.02, 0.2), st.sampled_from([0.5, 1, 1.1, 2, 4]))
def test_old_frames_never_steer_during_a_periodic_turn(age_seconds, amplitude, period_ratio):
    def compute_heading(time):
        return amplitude * math.sin(2 * math.pi * time / (period_ratio * age_seconds))

    with pytest.MonkeyPatch.context() as patch:
        shift_stamps(patch, lambda _: age_seconds)
        log = run_gimbal_loop(
            build_controller(), get_target_position, 6, delay=age_seconds, heading=compute_heading
        )
    assert not log.rates


def test_following_with_negative_camera_delay_matches_correct_stamps(monkeypatch):
    path = follow_loop.build_path((1, 0, 0), (7, 1.5, 0))
    expected = follow_loop.FollowSimulation(path).run_for(8)
    shift_stamps(monkeypatch, lambda _: STAMP_AGE_SECONDS)
    early_settings = partial(LineOfSightSettings, 0.1 - STAMP_AGE_SECONDS)
    monkeypatch.setattr(follow_loop, "LineOfSightSettings", early_settings)
    simulation = follow_loop.FollowSimulation(path).run_for(8)
    assert simulation.positions[-1][0] > simulation.positions[0][0] + 3
    assert simulation.distances == pytest.approx(expected.distances, abs=0.1)
