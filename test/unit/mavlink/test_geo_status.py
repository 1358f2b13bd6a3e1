import math

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import MavlinkHarness, build_command
from support.mocks.aircraft import HOME_ALTITUDE_METRES

from drci_ros.control.estimates import GeodeticFix, TargetEstimate, VectorEstimate
from drci_ros.core.boxes import Box

MESSAGE_ID = mav.MAVLINK_MSG_ID_CAMERA_TRACKING_GEO_STATUS
ESTIMATE = TargetEstimate(
    VectorEstimate((30.0, 0.0, 2.0), (1, 0, 0, 0, 1, 0, 0, 0, 1)),
    VectorEstimate((-3.0, 4.0, 0.0), (0.25, 0, 0, 0, 0.04, 0, 0, 0, 1)),
    GeodeticFix(-33.5, -179.25, 549.0, (4, 0, 0, 0, 9, 0, 0, 0, 16)),
)


def create_harness(**settings):
    harness = MavlinkHarness(**settings)
    harness.has_location_subscriber = True
    return harness.run_for(1.2)


def send_estimates(harness, count, estimate=ESTIMATE):
    """Returns the statuses that `count` estimates at 10 Hz cause."""
    harness.autopilot.received.clear()
    for _ in range(count):
        harness.run_for(0.1).companion.geo_status.send_estimate(estimate, (0, 0, 42), harness.now)
    return [message for _, message in harness.autopilot.get_received("CAMERA_TRACKING_GEO_STATUS")]


def set_interval(harness, microseconds):
    return harness.execute_command(
        build_command(mav.MAV_CMD_SET_MESSAGE_INTERVAL, MESSAGE_ID, microseconds)
    )


def test_status_has_north_east_down_axes_and_the_altitude_above_sea_level():
    status = send_estimates(create_harness(geo_status_rate=1.0), 1)[0]
    assert (status.tracking_status, status.lat, status.lon) == (1, -335_000_000, -1_792_500_000)
    assert (status.alt, status.dist) == (HOME_ALTITUDE_METRES + 2, 50)
    assert (status.vel_n, status.vel_e, status.vel_d) == (4, -3, 0)
    assert (status.h_acc, status.v_acc, status.vel_acc) == pytest.approx((3, 4, 0.5))
    assert math.degrees(status.hdg) == pytest.approx(323.13, abs=0.01)


def test_stationary_target_has_no_heading():
    estimate = ESTIMATE._replace(velocity=ESTIMATE.velocity._replace(mean=(0.1, 0, 0)))
    assert math.isnan(send_estimates(create_harness(geo_status_rate=1.0), 1, estimate)[0].hdg)


def test_stream_runs_at_the_requested_interval_and_only_with_a_fix():
    harness = create_harness()
    assert not harness.companion.geo_status.is_requested(harness.now)
    assert set_interval(harness, 250_000) == mav.MAV_RESULT_ACCEPTED
    assert len(send_estimates(harness, 50)) == pytest.approx(20, abs=1)
    assert send_estimates(harness, 5, ESTIMATE._replace(fix=None)) == []
    set_interval(harness, -1)
    assert not harness.companion.geo_status.is_requested(harness.now)
    assert send_estimates(harness, 5) == []


def test_single_request_gets_the_next_estimate():
    harness, request = create_harness(), build_command(mav.MAV_CMD_REQUEST_MESSAGE, MESSAGE_ID)
    assert harness.execute_command(request) == mav.MAV_RESULT_TEMPORARILY_REJECTED
    assert harness.add_result(Box(1, 2, 30, 40)).execute_command(request) == mav.MAV_RESULT_ACCEPTED
    assert len(send_estimates(harness, 60)) == 1
    assert not harness.companion.geo_status.is_requested(harness.now)
