"""The geolocator with simulated sensors. `-rP` prints the scores of docs/geolocation.md."""

import math

import numpy as np
import pytest
from geographiclib.geodesic import Geodesic
from support.harnesses.geolocation import (
    CAMERA_MODEL,
    CAR,
    NO_ERRORS,
    PERSON,
    GeolocationFlight,
    SensorErrors,
    compute_error,
    is_inside_ellipse,
    score_flights,
)

from drci_ros.control.estimates import (
    ErrorEllipse,
    GeodeticFix,
    VectorEstimate,
    build_diagonal_covariance,
)
from drci_ros.core.boxes import Box
from drci_ros.core.faults import FaultCode

FLIGHT_COUNT = 40
GPS_COVARIANCE = build_diagonal_covariance(3.0, 5.0)
UNBIASED_SETTINGS = {
    "fixed_lens": True,
    "tilt_error": 0.0,
    "heading_error": 0.0,
    "height_error": 0.01,
    "ground_slope": 0.0,
}
# The sensors' errors, and the arguments of `score_flights`.
SCENARIOS = {
    "default": (SensorErrors(), {}),
    "tripled noise": (SensorErrors(attitude_noise=1.5, box_noise=3), {}),
    "drifting attitude": (SensorErrors(tilt_bias=0, attitude_noise=0.1, attitude_drift=0.7), {}),
    "noise without bias": (
        NO_ERRORS._replace(attitude_noise=1.0, box_noise=1.0),
        {"settings": UNBIASED_SETTINGS},
    ),
    "larger biases": (SensorErrors(tilt_bias=0.85, heading_bias=2.5, height_bias=0.85), {}),
    "fixed camera": (SensorErrors(), {"mount": "fixed"}),
    "straight down": (SensorErrors(), {"depression": 89.9}),
    "car": (SensorErrors(), {"target_size": CAR, "target_speed": 10}),
}


def get_last_error(results):
    estimate, position, _ = results[-1]
    return abs(compute_error(estimate.position, position))


@pytest.mark.slow
@pytest.mark.parametrize("name", SCENARIOS)
def test_error_is_below_2_m_and_the_ellipse_covers_90_to_99_percent(name):
    errors, options = SCENARIOS[name]
    score = score_flights(errors, FLIGHT_COUNT, 6, **options)
    print(name, score)
    assert score.position_error < 2
    assert 0.9 < score.position_coverage < 0.99
    assert score.velocity_coverage > 0.9


def test_default_ellipse_covers_unbiased_sensors_conservatively():
    score = score_flights(NO_ERRORS._replace(attitude_noise=1.0, box_noise=1.0), FLIGHT_COUNT, 6)
    print(score)
    assert score.position_error < 1
    assert score.position_coverage > 0.99


def test_more_images_do_not_shrink_the_ellipse_below_the_compass_error():
    covariance = GeolocationFlight().run_for(30)[-1][0].position.covariance
    assert ErrorEllipse.from_covariance(covariance).semi_minor_axis > 2.4 * 30 * math.radians(2)


@pytest.mark.parametrize("azimuth", [0, 30, 90, -120])
def test_ellipse_of_a_shallow_view_is_longest_along_the_range(azimuth):
    covariance = (
        GeolocationFlight(depression=15, azimuth=azimuth).run_for(2)[-1][0].position.covariance
    )
    ellipse = ErrorEllipse.from_covariance(covariance)
    assert math.remainder(math.degrees(ellipse.orientation) - azimuth, 180) == pytest.approx(
        0, abs=1
    )
    assert np.linalg.eigvalsh(np.reshape(covariance, (3, 3))).min() > 0


@pytest.mark.parametrize("depression", [20, 45, 70, 90])
@pytest.mark.parametrize(("target_size", "max_error"), [(PERSON, 0.2), (CAR, 1.2)])
def test_position_is_below_the_centre_of_the_target(depression, target_size, max_error):
    for heading in (0, 0.8, 1.6):
        flight = GeolocationFlight(
            depression=depression, azimuth=0, target_size=target_size, target_heading=heading
        )
        assert get_last_error(flight.run_for(1)) < max_error


def test_velocity_is_over_the_ground_and_not_relative_to_the_vehicle():
    flight = GeolocationFlight(target_velocity=1 - 2j, vehicle_velocity=-1 + 1j)
    assert flight.run_for(4)[-1][0].velocity.mean == pytest.approx((1, -2, 0), abs=0.1)


def test_measured_ground_replaces_the_level_of_home_until_it_is_stale():
    flight = GeolocationFlight()
    flight.ground_level = -12.0
    ground = VectorEstimate((0, 0, -12.0), build_diagonal_covariance(0, 0.3))
    flight.geolocator.locator.add_ground(0, ground, flight.now)
    results = flight.run_for(2)
    assert get_last_error(results) < 0.2
    assert results[-1][0].position.mean[2] == -12
    estimate, position, _ = flight.run_for(6)[-1]
    assert estimate.position.mean[2] == 0
    assert is_inside_ellipse(estimate.position, position)


def test_position_is_withheld_after_the_zoom_reports_have_stopped():
    flight = GeolocationFlight(settings={})
    assert flight.run_for(2)
    geolocator, now = flight.geolocator, flight.now
    # The flight's own camera model has a zero stamp.
    geolocator.locator.set_camera_model(now.ros_seconds, CAMERA_MODEL, now)
    flight.run_for(0.5)
    assert geolocator.get_fault(flight.now).code is FaultCode.ZOOM_UNKNOWN


def test_unreported_zoom_widens_the_ellipse():
    flight = GeolocationFlight(mount="fixed", zoom=1.5, settings={})
    estimate, position, _ = flight.run_for(3)[-1]
    assert abs(compute_error(estimate.position, position)) > 2
    assert is_inside_ellipse(estimate.position, position)


@pytest.mark.parametrize("coordinates", [(47.4, 8.5), (-16.8, 179.9999), (89.9999, -40.0)])
def test_fix_matches_geographiclib_and_includes_the_gps_error(coordinates):
    flight = GeolocationFlight()
    flight.frame_offset = 300 - 200j
    flight.vehicle_fix = GeodeticFix(*coordinates, 530.0, GPS_COVARIANCE)
    position, _, fix = flight.run_for(2)[-1][0]
    expected = Geodesic.WGS84.Direct(*coordinates, 90 - flight.azimuth, 30)
    assert Geodesic.WGS84.Inverse(*fix[:2], expected["lat2"], expected["lon2"])["s12"] < 0.2
    assert fix.altitude == pytest.approx(500)
    assert fix.covariance == pytest.approx(np.add(position.covariance, GPS_COVARIANCE))


@pytest.mark.parametrize("is_reported", [True, False])
def test_gps_loss_ends_only_the_fix(is_reported):
    flight = GeolocationFlight()
    flight.vehicle_fix = GeodeticFix(47.4, 8.5, math.nan, GPS_COVARIANCE)
    fix = flight.run_for(2)[-1][0].fix
    assert math.isnan(fix.altitude)
    assert math.isfinite(fix.latitude + fix.longitude)
    flight.vehicle_fix = None
    flight.stopped_inputs = set() if is_reported else {"fix"}
    assert flight.run_for(0.4 if is_reported else 2)[-1][0].fix is None


@pytest.mark.parametrize(
    ("options", "expected_code"),
    [
        ({"depression": 9}, FaultCode.VIEW_ANGLE_TOO_SHALLOW),
        ({"height": 0.8, "depression": 20, "target_size": (0.1,) * 3}, FaultCode.BELOW_MIN_HEIGHT),
    ],
)
def test_nothing_is_estimated_without_a_range(options, expected_code):
    flight = GeolocationFlight(**options)
    assert flight.run_for(2) == []
    assert flight.geolocator.get_fault(flight.now).code is expected_code


@pytest.mark.parametrize("failure", ["attitude", "gimbal", "position", "camera", "target"])
def test_estimates_stop_with_any_input_and_resume_with_it(failure):
    flight = GeolocationFlight()
    assert flight.run_for(1)
    flight.stopped_inputs, flight.track_id = {failure}, None if failure == "target" else "1"
    flight.run_for(0.3)
    assert flight.run_for(1) == []
    flight.stopped_inputs, flight.track_id = set(), "1"
    assert get_last_error(flight.run_for(1)) < 0.2


@pytest.mark.parametrize(
    "box", [(600, 300, 0, 0), (600, 300, -9, -9), (math.nan, 0, 9, 9), (0, 0, 1e9, 9)]
)
def test_degenerate_box_gives_no_invalid_estimate(box):
    flight = GeolocationFlight()
    flight.run_for(1)
    flight.geolocator.add_detection(0, Box(*box), "2", flight.now)
    if estimate := flight.geolocator.update_estimate(flight.now):
        assert np.isfinite([*estimate.position.mean, *estimate.position.covariance]).all()


def test_new_track_does_not_inherit_the_position_or_the_velocity():
    flight = GeolocationFlight(mount="fixed", target_velocity=1j)
    flight.run_for(3)
    flight.track_id, flight.target_velocity = "2", 0j
    flight.target *= 1.2
    for estimate, position, _ in flight.run_for(2)[2:]:
        assert abs(compute_error(estimate.position, position)) < 0.5
        assert math.hypot(*estimate.velocity.mean) < 0.7


@pytest.mark.parametrize("jump", [2.0, 8j, -500.0])
def test_estimator_reset_moves_neither_the_fix_nor_the_velocity(jump):
    flight = GeolocationFlight()
    flight.vehicle_fix = GeodeticFix(47.4, 8.5, 530.0, GPS_COVARIANCE)
    expected_fix = flight.run_for(2)[-1][0].fix
    flight.frame_offset = jump
    results = flight.run_for(2)
    assert get_last_error(results) < 0.2
    assert results[-1][0].fix
    for (_, velocity, fix), *_ in results:
        assert math.hypot(*velocity.mean) < 0.1
        assert not fix or Geodesic.WGS84.Inverse(*fix[:2], *expected_fix[:2])["s12"] < 0.1


def test_heading_reset_stays_inside_the_velocity_ellipse():
    flight = GeolocationFlight()
    flight.run_for(4)
    flight.angle_biases[0] = math.radians(10)
    assert all(is_inside_ellipse(estimate.velocity, 0j) for estimate, *_ in flight.run_for(3))
