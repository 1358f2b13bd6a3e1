"""The real tracker, gimbal and follow laws through a reported zoom. `-rP` prints the metrics."""

import numpy as np
import pytest
from support.harnesses.follow_loop import build_path
from support.harnesses.zoom_loop import ZoomSimulation

# From here, the person fills 60% of the image's height at 10x.
DISTANCE, HEIGHT = 30, 16
WALKING_PATH = build_path((1, 0, 0), (6, 1.4, 0), (9, 1, 1))


def build_zoom(zoom_seconds):
    """Zooms in by 10x from 2.5 s, and out again after 1.5 s."""
    times = np.cumsum([2.5, zoom_seconds, 1.5, zoom_seconds])
    return lambda time: float(10 ** np.interp(time, times, [0, 1, 1, 0]))


def run_simulation(duration_seconds, **options):
    simulation = ZoomSimulation(
        WALKING_PATH, uses_real_tracker=True, distance=DISTANCE, height=HEIGHT, **options
    )
    return simulation.run_for(duration_seconds)


# The duration of each zoom in seconds, the mock camera's options, and the MAVLink node's settings.
SCENARIOS = {
    "field of view": (3, {}, {}),
    "fast": (1, {}, {}),
    "slow and late reports": (3, {"max_rate_hz": 2, "latency_seconds": 0.25}, {}),
    "early reports": (3, {"latency_seconds": 0}, {"camera_delay": -0.05}),
}


@pytest.mark.slow
@pytest.mark.parametrize("scenario_name", SCENARIOS)
def test_gimbal_and_distance_are_stable_through_a_10x_zoom(scenario_name):
    zoom_seconds, camera_options, mavlink_settings = SCENARIOS[scenario_name]
    simulation = run_simulation(
        2 * zoom_seconds + 6,
        zoom=build_zoom(zoom_seconds),
        camera_options=camera_options,
        mavlink_settings=mavlink_settings,
    )
    distance_error = np.abs(simulation.distances / DISTANCE - 1).max()
    ratios = simulation.size_ratios
    print(
        f"distance error {distance_error:.1%}, offset {max(simulation.offsets):.2f}, "
        f"box size {min(ratios):.2f} to {max(ratios):.2f}, {simulation.events}"
    )
    assert distance_error < 0.2
    assert max(simulation.offsets) < 0.5
    assert min(ratios) > 0.5
    assert simulation.supervisor.controller
    assert not simulation.supervisor.controller.range_fault


def test_advance_stops_while_the_reports_have_stopped():
    simulation = run_simulation(7, has_failed=lambda name, time: name == "zoom" and 2 < time < 5)
    assert simulation.events == [
        "Follow started",
        "Follow no advance: zoom unknown; see fixed_lens",
        "Follow advancing again",
    ]
    speeds, times = simulation.commands[:, 0], simulation.times
    assert speeds[(times > 3.5) & (times < 5)].max() < 0.01
    assert speeds[-1] > 1
