"""The stand-off guarantee, in closed loop with the mock firmwares. `-rP` prints the metrics."""

import cmath
import math
import random
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from support.harnesses.follow_firmware import (
    AIRFRAMES,
    FIXED_MOUNT,
    RANGE_FAILURES,
    REST_SPEED_METRES_PER_SECOND,
    STOPPING_FAILURES,
    FirmwareFlight,
)

from drci_ros.control.settings import FollowSettings
from drci_ros.core.faults import FaultCode

STANDOFF_METRES = FollowSettings().stand_off
parametrize_firmwares = pytest.mark.parametrize("firmware_name", ["px4", "ardupilot"])


def start_at_allowed_distance(flight):
    """Starts following at `flight.distance`, or else at the distance that the refusal names."""
    fault = flight.enable_following()
    if fault and fault.code is FaultCode.TARGET_TOO_NEAR:
        flight = replace(flight, distance=float(re.search(r"need (\d+) m", fault.detail)[1]) + 0.2)
    return flight.start_following()


class Scenario(NamedTuple):
    """The person walks along `segments`, and then at the aircraft, which fails a little later.

    Attributes:
        options: The arguments of FirmwareFlight.
        segments: Each has a duration in seconds, a speed, and a course in degrees from east.
        failure_delay: Seconds from the person's turn to the failure.
    """

    options: dict
    segments: list
    approach_speed: float
    failure: str | None
    failure_delay: float


def generate_scenario(seed):
    """Hypothesis repeats most values of a previous example, which would waste the few flights."""
    generator = random.Random(seed)

    def choose_value(*values):
        return generator.choice(values)

    def choose_speed():
        return choose_value(2.0, 2.0, round(generator.uniform(0.3, 2), 1))

    firmware_name, mount = choose_value(*AIRFRAMES, *AIRFRAMES[-2:])
    options = {
        "firmware_name": firmware_name,
        "mount": mount,
        "distance": choose_value(8.0, 8.0, 8.0, 15.0, 20.0),
        "height": choose_value(5.5, 8.0, 14.0),
        "camera_delay": choose_value(0.04, 0.1, 0.3, 0.5),
        "frame_rate": choose_value(8.0, 15.0, 30.0),
        "command_timeout": choose_value(0.3, 0.5, 1.0, 1.0),
        "settings": {
            "max_speed": choose_value(2.0, 3.0, 5.0),
            "max_acceleration": choose_value(1.0, 2.0, 6.0),
            "leash": choose_value(6.0, 100.0, 100.0, 100.0),
        },
    }
    if firmware_name == "px4":
        # With the higher drag, a setpoint of 2 m/s gives less than walking speed for many seconds.
        is_speed_sufficient = options["settings"]["max_speed"] > 2
        options["drag_coefficient"] = choose_value(0.25, 0.8 if is_speed_sufficient else 0.25)
    else:
        options["parameters"] = {
            "WPNAV_ACCEL": choose_value(100.0, 250.0, 250.0, 500.0),
            "PSC_JERK_XY": choose_value(2.0, 5.0, 5.0, 20.0),
        }
    segments = [
        (round(generator.uniform(0, 5), 1), choose_speed(), choose_value(0, 0, 45, -90, 135, 180))
        for _ in range(choose_value(1, 2))
    ]
    failure = choose_value(None, *STOPPING_FAILURES, *RANGE_FAILURES)
    failure_delay = round(generator.triangular(0, 3, 0), 2)
    return Scenario(options, segments, choose_speed(), failure, failure_delay)


@pytest.mark.slow
@settings(max_examples=25, phases=[Phase.explicit, Phase.generate])
@example(generate_scenario(14082))  # The nearest approach in a longer search: 6.1 m.
@given(st.integers(0, 2**32).map(generate_scenario))
def test_no_single_failure_takes_the_aircraft_inside_the_standoff(scenario):
    flight = start_at_allowed_distance(FirmwareFlight(**scenario.options))
    for duration_seconds, speed, course_degrees in scenario.segments:
        flight.run_until_stopped(duration_seconds, cmath.rect(speed, math.radians(course_degrees)))
    flight.approach_aircraft(scenario.failure_delay, scenario.approach_speed)
    flight.failure = scenario.failure
    flight.approach_aircraft(6, scenario.approach_speed)
    assert flight.distances.min(initial=math.inf) > STANDOFF_METRES, flight.events


@pytest.mark.slow
@parametrize_firmwares
@pytest.mark.parametrize(
    "get_surface_level",
    [
        pytest.param(lambda north, east: 5.0 * (4 < east < 12), id="tree"),
        pytest.param(lambda north, east: 2.0 * (east < 3), id="roof at the start"),
        pytest.param(lambda north, east: np.interp(east, (2, 8, 14), (0, 2.5, 0)), id="mound"),
        pytest.param(lambda north, east: -8.0 * (east > 3), id="quarry"),
    ],
)
def test_surface_below_the_aircraft_does_not_shorten_the_standoff(firmware_name, get_surface_level):
    flights = [FirmwareFlight(firmware_name, distance=18) for _ in range(2)]
    flights[1].aircraft.has_rangefinder = True
    flights[1].aircraft.get_surface_level = get_surface_level
    for flight in flights:
        flight.start_following().run_for(7, 2).approach_aircraft(3, 2)
    assert flights[1].supervisor.target_locator.last_ground
    assert flights[1].distances.min() > flights[0].distances.min() - 0.5


def test_rangefinder_keeps_the_standoff_on_ground_above_home():
    flight = FirmwareFlight("ardupilot", distance=12, height=12)
    flight.person_level, flight.aircraft.has_rangefinder = 4.0, True
    flight.aircraft.get_surface_level = lambda north, east: 4.0
    flight.start_following().run_for(5, 1.5).approach_aircraft(5, 2)
    assert flight.events == []
    assert flight.distances.min() > STANDOFF_METRES + 3
    assert flight.supervisor.controller.range_estimate.distance == pytest.approx(
        flight.distances[-1], abs=1
    )


def test_rising_ground_ends_following_at_min_height():
    flight = FirmwareFlight("ardupilot")
    flight.aircraft.terrain_level = 0.0
    flight.start_following().aircraft.terrain_level = 4.5
    assert "too low" in flight.run_for(1).events[-1]
    assert flight.follow_state != "following"


def test_lean_does_not_cause_surging_with_a_servo_mount():
    flight = FirmwareFlight("ardupilot", "ardupilot-servo", distance=12).start_following()
    flight.run_for(1, 1).run_for(8)
    flight.samples.clear()
    flight.run_for(5)
    assert flight.distances == pytest.approx(12, abs=0.3)
    assert max(abs(sample.velocity) for sample in flight.samples) < 0.2


@parametrize_firmwares
@pytest.mark.parametrize("speed", [2, 3])
def test_aircraft_retreats_in_time_when_the_person_turns_back(firmware_name, speed):
    flight = start_at_allowed_distance(FirmwareFlight(firmware_name, distance=8.5))
    flight.run_for(7, speed).approach_aircraft(7, speed)
    print(f"from {flight.distance:.1f} m, minimum distance {flight.distances.min():.1f} m")
    assert flight.follow_state == "following"
    assert flight.distances.min() > STANDOFF_METRES


@parametrize_firmwares
@pytest.mark.parametrize("failure", ["target lost", "flight process killed"])
def test_aircraft_stops_outside_the_standoff_after_a_failure_at_speed(firmware_name, failure):
    flight = start_at_allowed_distance(FirmwareFlight(firmware_name, distance=8.5))
    flight.run_for(9, 2.6)
    assert abs(flight.velocity) > 2.3
    flight.failure, failure_position = failure, flight.position
    flight.approach_aircraft(6, 2)
    stopping_distance = abs(flight.position - failure_position)
    print(f"stopped in {stopping_distance:.1f} m, {flight.distances[-1]:.1f} m from the person")
    assert abs(flight.velocity) < REST_SPEED_METRES_PER_SECOND
    assert flight.distances.min() > STANDOFF_METRES


@pytest.mark.parametrize(
    ("mount", "height", "failure", "expected_fault"),
    [
        (None, 8, "zoom unknown", "zoom unknown"),
        (None, 8, "legs occluded", "size and angle disagree"),
        (None, 30, None, "view too steep"),
        (FIXED_MOUNT, 8, None, "target at the image edge"),
    ],
)
def test_retreat_continues_during_a_range_fault(mount, height, failure, expected_fault):
    flight = FirmwareFlight("ardupilot", mount, distance=12, height=height).start_following()
    flight.approach_aircraft(1, 2).failure = failure
    flight.approach_aircraft(7, 2)
    assert any(expected_fault in text for text in flight.events), flight.events
    assert flight.distances.min() > STANDOFF_METRES + 3
    assert flight.velocity.real < -1.5


def test_retreat_continues_when_its_tilt_moves_the_person_out_of_a_fixed_camera():
    limits = {"max_speed": 2.0, "max_acceleration": 1.0}
    flight = FirmwareFlight("ardupilot", FIXED_MOUNT, height=14, frame_rate=8, settings=limits)
    flight.start_following().run_for(2.2, 1.8).approach_aircraft(7, 1.9)
    assert flight.distances.min() > STANDOFF_METRES + 2
    assert not any("holding" in text for text in flight.events)


@parametrize_firmwares
def test_person_who_circles_at_15_m_is_followed_smoothly(firmware_name):
    flight = FirmwareFlight(firmware_name, distance=15).start_following()
    for course in np.arange(0, math.tau, 0.1):
        flight.run_for(0.4, cmath.rect(1.4, course))
    velocities = np.array([sample.velocity for sample in flight.samples[400::25]])
    print(f"distance {flight.distances.min():.1f} to {flight.distances.max():.1f} m")
    assert 13.5 < flight.distances.min() < flight.distances.max() < 17
    # The turn itself changes the velocity by 0.2 m/s between these samples.
    assert np.abs(np.diff(velocities)).max() < 0.45
    assert flight.events == []


@parametrize_firmwares
def test_standing_person_is_held_at_the_nearest_allowed_distance(firmware_name):
    flight = start_at_allowed_distance(FirmwareFlight(firmware_name, distance=8)).run_for(6)
    assert flight.distances == pytest.approx(flight.distance, abs=0.3)


def test_aircraft_yaws_so_that_a_person_behind_it_does_not_reach_the_pan_limit():
    flight = FirmwareFlight("ardupilot", initial_pan=math.radians(172)).start_following()
    flight.run_for(5, 2j).run_for(5, -2j)
    pans = np.degrees([sample.pan for sample in flight.samples])
    assert 110 < pans.min() < pans.max() < 175
    assert flight.events == []
