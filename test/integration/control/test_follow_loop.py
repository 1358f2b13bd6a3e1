"""Follow-me in closed loop with a simulated aircraft. `-rP` prints the metrics."""

import math

import numpy as np
import pytest
from support.harnesses.follow_loop import FollowSimulation, build_path, build_ramp

STATIONARY_PATH = build_path((1, 0, 0))
RECEDING_PATH = build_path((1.5, 0, 0), (60, 2.9, 0))
parametrize_mounts = pytest.mark.parametrize("mount", ["gimbal", "fixed"])


def compute_zoom_in_then_out(time):
    return 2 ** np.interp(time, [2, 3, 4, 6], [0, 1, 1, -1])


@parametrize_mounts
def test_initial_distance_is_kept_while_the_person_walks_turns_and_stops(mount):
    path = build_path((1.5, 0, 0), (5, 1.4, 0), (4, 0, 1.4), (2, 0, 0), (4, -1, -1), (4, 0, 0))
    simulation = FollowSimulation(path, mount, uses_real_tracker=True).run_for(20)
    print(f"distance {simulation.distances.min():.1f} to {simulation.distances.max():.1f} m")
    assert np.abs(simulation.distances / 12 - 1).max() < 0.2
    assert simulation.events == ["Follow started"]
    assert np.ptp(simulation.positions[:, :2], axis=0).min() > 4
    assert np.abs(simulation.positions[:, 2] - 7).max() < 0.2


STANDOFF_SCENARIOS = {
    "crouch": (
        {"target_height": build_ramp(2, 3, 1.8, 0.9)},
        6,
        "no advance: size and angle disagree",
    ),
    "occluded": (
        {"occluded_height": build_ramp(2, 3, 0, 0.9)},
        6,
        "no advance: size and angle disagree",
    ),
    "occluded and approaching": (
        {"occluded_height": build_ramp(2, 3, 0, 0.9), "path": build_path((3, 0, 0), (7, -1.4, 0))},
        10,
        "no advance",
    ),
    "reversal": ({"path": build_path((1.5, 0, 0), (4, 1.4, 0), (6, -1.4, 0))}, 11, "started"),
    "zoom": ({"zoom": compute_zoom_in_then_out}, 8, "no advance: lens is zooming"),
    "unreported zoom": (
        {"zoom": build_ramp(2, 3, 1, 0.5), "reports_zoom": False},
        6,
        "no advance: size and angle",
    ),
    "click": (
        {"path": build_path((1, 0, 0), (3, 1.4, 0)), "click": (4, (200, 60))},
        7,
        "ended: new target",
    ),
}


@pytest.mark.slow
@parametrize_mounts
@pytest.mark.parametrize("scenario_name", STANDOFF_SCENARIOS)
def test_aircraft_stays_outside_the_standoff(mount, scenario_name):
    overrides, duration_seconds, expected_event = STANDOFF_SCENARIOS[scenario_name]
    options = {"path": STATIONARY_PATH, "distance": 12, "height": 7, **overrides}
    simulation = FollowSimulation(mount=mount, uses_real_tracker=True, **options)
    simulation.run_for(duration_seconds)
    print(f"minimum distance {simulation.distances.min():.1f} m")
    assert simulation.distances.min() > 5
    assert any(expected_event in text for text in simulation.events), simulation.events
    if "path" not in overrides:
        assert simulation.positions[:, 0].max() < -11.2, "advanced on a stationary target"


def test_aircraft_stays_inside_the_geofence():
    simulation = FollowSimulation(RECEDING_PATH, settings={"leash": 15.0}).run_for(14)
    assert 13.5 < np.ptp(simulation.positions[:, 0]) < 15
    assert simulation.events[-1] == "Follow ended: end of the leash"


def test_speed_and_acceleration_limits_apply_behind_a_faster_target():
    path = build_path((1, 0, 0), (9, 3, 3))
    simulation = FollowSimulation(path, settings={"max_speed": 2.0}).run_for(5)
    speeds = np.hypot(*simulation.commands.T[:2])
    assert speeds.max() == pytest.approx(2)
    assert np.diff(speeds).max() <= 2 / 40 + 1e-9


def test_aircraft_climbs_to_follow_height_at_constant_distance():
    simulation = FollowSimulation(STATIONARY_PATH, settings={"follow_height": 10.0}).run_for(14)
    height, distance = simulation.positions[-1, 2], simulation.distances[-1]
    assert (height, distance) == pytest.approx((10, 12), abs=0.4)


@pytest.mark.parametrize("failed_input", ["target", "camera", "link"])
def test_stopping_distance_after_an_input_failure(failed_input):
    simulation = FollowSimulation(
        build_path((1.5, 0, 0), (3, 2, 0), (60, 3, 0)),
        distance=20,
        height=10,
        has_failed=lambda name, time: name == failed_input and time > 10,
    ).run_for(14)
    is_after_failure = simulation.times >= 10
    assert simulation.commands[is_after_failure][0, 0] == pytest.approx(3, abs=0.05)
    stopping_distance = np.ptp(simulation.positions[is_after_failure, 0])
    print(f"stopping distance {stopping_distance:.1f} m")
    assert not simulation.commands[simulation.times > 10.3].any()
    assert math.isclose(stopping_distance, 3.5, abs_tol=1)
