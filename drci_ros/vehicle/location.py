"""Converts the autopilot's telemetry to the vehicle's GPS fix and the ground's level."""

import math
from enum import IntEnum

from drci_ros.control.estimates import (
    DEFAULT_GPS_COVARIANCE,
    GeodeticFix,
    VectorEstimate,
    build_diagonal_covariance,
)
from drci_ros.control.vehicle_state import ARDUPILOT, PX4
from drci_ros.core.geodesy import DEGREES_SCALE
from drci_ros.core.time import Watchdog
from drci_ros.vehicle.dialect import mav
from drci_ros.vehicle.ground_filter import RANGEFINDER_ERROR_METRES, GroundFilter
from drci_ros.vehicle.received_message import ReceivedMessage
from drci_ros.vehicle.telemetry import OTHER_AUTOPILOT, TelemetryOutputs, VehicleTelemetry

POSITION_RATES_HZ = {
    # A stream is requested again only below half of its rate here, and position needs 10 Hz.
    mav.MAVLINK_MSG_ID_LOCAL_POSITION_NED: 20.0,
    mav.MAVLINK_MSG_ID_GLOBAL_POSITION_INT: 5.0,
}
GPS_RATES_HZ = {mav.MAVLINK_MSG_ID_GPS_RAW_INT: 2.0}
RANGEFINDER_RATES_HZ = {mav.MAVLINK_MSG_ID_DISTANCE_SENSOR: 5.0}
# PX4 has no terrain database, and ArduPilot does not send ALTITUDE.
TERRAIN_MESSAGE_IDS = {
    PX4: mav.MAVLINK_MSG_ID_ALTITUDE,
    ARDUPILOT: mav.MAVLINK_MSG_ID_TERRAIN_REPORT,
}
TERRAIN_RATE_HZ = 2.0

GPS_TIMEOUT_SECONDS = 3.0
# A less accurate source of the ground's level is used after this time.
SOURCE_TIMEOUT_SECONDS = 2.0
# A standard deviation. ArduPilot aligns its terrain database with the ground when it is armed.
TERRAIN_ERROR_METRES = 2.0
# As a fraction of the clearance. Without readings, PX4 keeps its estimate until twice this error.
AUTOPILOT_ESTIMATE_ERROR = 0.05
MIN_TILT_COSINE = math.cos(math.radians(35))
INVALID_SIGNAL_QUALITY = 1


class GroundSource(IntEnum):
    """In increasing order of precedence."""

    TERRAIN_DATABASE = 0
    AUTOPILOT_ESTIMATE = 1
    RANGEFINDER = 2


class VehicleLocation:
    """Publishes the fix and the ground, each only while it has a subscriber.

    Attributes:
        is_fix_needed, is_ground_needed: As of the last `update_demand`.
    """

    def __init__(self, telemetry: VehicleTelemetry, outputs: TelemetryOutputs) -> None:
        self.is_fix_needed = self.is_ground_needed = False
        self._telemetry = telemetry
        self._outputs = outputs
        self._gps_report: ReceivedMessage | None = None
        self._gps_watchdog = Watchdog(GPS_TIMEOUT_SECONDS)
        self._ground_filter = GroundFilter()
        self._source = GroundSource.TERRAIN_DATABASE
        self._source_watchdog = Watchdog(SOURCE_TIMEOUT_SECONDS)

    def update_demand(self) -> None:
        self.is_fix_needed = self._outputs.is_fix_needed()
        self.is_ground_needed = self._outputs.is_ground_needed()

    def get_requested_rates(self, autopilot: str) -> dict[int, float]:
        """Returns rates in Hz by message id."""
        rates = POSITION_RATES_HZ | GPS_RATES_HZ if self.is_fix_needed else {}
        if self.is_ground_needed:
            rates |= POSITION_RATES_HZ | RANGEFINDER_RATES_HZ
            # Vehicles other than multicopters have no autopilot name, and may run either firmware.
            for name, message_id in TERRAIN_MESSAGE_IDS.items():
                if autopilot in (name, OTHER_AUTOPILOT):
                    rates[message_id] = TERRAIN_RATE_HZ
        return rates

    def receive_gps_report(self, report: ReceivedMessage, now: float) -> None:
        """Handles GPS_RAW_INT."""
        self._gps_report = report
        self._gps_watchdog.feed(now)

    def receive_global_position(self, position: ReceivedMessage, now: float) -> None:
        """Handles GLOBAL_POSITION_INT, which ArduPilot also sends with a stale position."""
        if self.is_fix_needed:
            self._outputs.publish_fix(self._build_fix(position, now))

    def receive_distance_sensor(
        self, sensor: ReceivedMessage, tilt_cosine: float, now: float
    ) -> None:
        """Handles DISTANCE_SENSOR. Both firmwares also send readings that are out of range."""
        if (
            sensor.orientation == mav.MAV_SENSOR_ROTATION_PITCH_270
            and sensor.signal_quality != INVALID_SIGNAL_QUALITY
            and sensor.min_distance < sensor.current_distance < sensor.max_distance
        ):
            self.receive_range(sensor.current_distance / 100, tilt_cosine, now)

    def receive_range(self, range_metres: float, tilt_cosine: float, now: float) -> None:
        """Takes a valid distance along the body's down axis, and that axis's vertical component."""
        if tilt_cosine > MIN_TILT_COSINE:
            self._receive_clearance(range_metres * tilt_cosine, GroundSource.RANGEFINDER, now)

    def receive_bottom_clearance(self, clearance: float, now: float) -> None:
        """Takes the field of PX4's ALTITUDE, which is NaN without a valid terrain estimate."""
        self._receive_clearance(clearance, GroundSource.AUTOPILOT_ESTIMATE, now)

    def receive_terrain_report(self, spacing: int, current_height: float, now: float) -> None:
        """Takes the fields of TERRAIN_REPORT. Without data, `spacing` is zero."""
        if spacing:
            self._receive_clearance(current_height, GroundSource.TERRAIN_DATABASE, now)

    def _receive_clearance(self, clearance: float, source: GroundSource, now: float) -> None:
        position = self._telemetry.get_position(now)
        is_outranked = source < self._source and self._source_watchdog.is_fresh(now)
        if is_outranked or not (self.is_ground_needed and position and 0 < clearance < math.inf):
            return
        self._source = source
        self._source_watchdog.feed(now)
        if source is GroundSource.TERRAIN_DATABASE:
            east, north, up = position
            covariance = build_diagonal_covariance(0, TERRAIN_ERROR_METRES)
            ground = VectorEstimate((east, north, up - clearance), covariance)
        elif source is GroundSource.AUTOPILOT_ESTIMATE:
            error = max(AUTOPILOT_ESTIMATE_ERROR * clearance, RANGEFINDER_ERROR_METRES)
            ground = self._ground_filter.add_clearance(position, clearance, now, error)
        else:
            ground = self._ground_filter.add_clearance(position, clearance, now)
        self._outputs.publish_ground(ground)

    def _build_fix(self, position: ReceivedMessage, now: float) -> GeodeticFix | None:
        latitude, longitude = position.lat / DEGREES_SCALE, position.lon / DEGREES_SCALE
        if abs(latitude) > 90 or abs(longitude) > 180:
            return None
        if not (gps := self._gps_report):
            # PX4 has a global position without a receiver if it was given its origin.
            fix = GeodeticFix(latitude, longitude, math.nan, DEFAULT_GPS_COVARIANCE)
            return fix if latitude or longitude else None
        if gps.fix_type < mav.GPS_FIX_TYPE_3D_FIX or not self._gps_watchdog.is_fresh(now):
            return None
        # Both `alt` fields are above mean sea level. A receiver's unknown values are zero.
        geoid_height = gps.alt_ellipsoid - gps.alt if gps.alt_ellipsoid else math.nan
        covariance = DEFAULT_GPS_COVARIANCE
        if gps.h_acc and gps.v_acc:
            covariance = build_diagonal_covariance(gps.h_acc / 1000, gps.v_acc / 1000)
        return GeodeticFix(latitude, longitude, (position.alt + geoid_height) / 1000, covariance)
