"""GimbalController in closed loop with rendered images and Tracker. `-rP` prints the metrics."""

import math

import numpy as np
import pytest
from support.harnesses.gimbal_loop import (
    DRONE_POSITION,
    ProportionalController,
    RealTracker,
    build_controller,
    build_crossing_path,
    compute_ground_position,
    run_gimbal_loop,
)

from drci_ros.simulation.gimbal import SimulatedGimbal

SETTLING_SECONDS = 1.5
CROSSING_PATH = build_crossing_path(20)


def measure_baseline_error(gain, tracker=None):
    log = run_gimbal_loop(ProportionalController(gain), CROSSING_PATH, 5, tracker=tracker)
    return log.get_max_error_after(SETTLING_SECONDS)


def test_crossing_error_is_under_half_that_of_a_tuned_proportional_controller():
    log = run_gimbal_loop(build_controller(), CROSSING_PATH, 5, tracker=RealTracker())
    error = log.get_max_error_after(SETTLING_SECONDS)
    # The gains are ranked with the ideal tracker, and the best three are run with the real one.
    gains = sorted(np.arange(3, 11, 0.5), key=measure_baseline_error)
    baseline_error = min(measure_baseline_error(gain, RealTracker()) for gain in gains[:3])
    print(f"error {error:.2f} deg, baseline {baseline_error:.2f} deg at gain {gains[0]}")
    print(f"peak {log.get_max_error_after(0):.2f}, {log.get_max_error_after(0.8):.2f} after 0.8 s")
    assert log.get_max_error_after(0.8) < 2
    assert error < baseline_error / 2


@pytest.mark.parametrize(("delay", "frame_rate"), [(0.1, 30), (0.25, 30), (0.1, 10), (0.25, 10)])
def test_step_overshoot_is_under_10_percent_and_crossing_is_stable(delay, frame_rate):
    def run_path(path, duration_seconds):
        options = {"tracker": RealTracker(), "delay": delay, "frame_rate": frame_rate}
        return run_gimbal_loop(build_controller(delay), path, duration_seconds, **options)

    step_log = run_path(lambda _: compute_ground_position(math.radians(20)), 3)
    crossing_log = run_path(CROSSING_PATH, 5)
    overshoot = np.array(step_log.angles)[:, 0].max() / 20 - 1
    crossing_error = crossing_log.get_max_error_after(SETTLING_SECONDS)
    print(f"overshoot {overshoot:.1%}, crossing error {crossing_error:.2f} deg")
    assert overshoot < 0.1
    assert step_log.get_max_error_after(2) < 0.5
    assert crossing_log.get_max_error_after(2) < 2


def test_target_stays_centred_during_a_4x_zoom_in_and_out():
    def compute_zoom(time):
        return 4 ** np.interp(time, [1.5, 3.5, 5, 7], [0, 1, 1, 0])

    log = run_gimbal_loop(
        build_controller(), CROSSING_PATH, 8, tracker=RealTracker(), zoom=compute_zoom
    )
    print(f"error {log.get_max_error_after(SETTLING_SECONDS):.2f} deg")
    assert log.get_max_error_after(SETTLING_SECONDS) < 2


def test_target_is_tracked_through_nadir():
    def compute_position(time):
        return np.array([15 - 5 * time, 0.0])

    gimbal = SimulatedGimbal(np.array([0, math.atan2(DRONE_POSITION[2], 15)]))
    log = run_gimbal_loop(
        build_controller(), compute_position, 8, tracker=RealTracker(), gimbal=gimbal
    )
    print(f"peak error {log.get_max_error_after(0):.2f}, final {log.get_max_error_after(7):.2f}")
    assert log.get_max_error_after(7) < 2
