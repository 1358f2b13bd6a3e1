"""Positions on the WGS 84 ellipsoid. Latitudes and longitudes are in degrees."""

import math

from drci_ros.core.rotations import Vector3, rotate_in_plane

EQUATORIAL_RADIUS_METRES = 6378137.0
FLATTENING = 1 / 298.257223563
ECCENTRICITY_SQUARED = FLATTENING * (2 - FLATTENING)
# MAVLink's integer latitudes and longitudes are degrees times this.
DEGREES_SCALE = 10**7


def offset_coordinates(
    latitude: float, longitude: float, altitude: float, offset: Vector3
) -> tuple[float, float]:
    """Returns the latitude and longitude at `offset` metres east, north and up.

    It calculates in Earth-centred coordinates, so it is valid at the poles and the antimeridian.
    """
    east, north, up = offset
    angle = math.radians(latitude)
    normal_radius = EQUATORIAL_RADIUS_METRES / math.sqrt(
        1 - ECCENTRICITY_SQUARED * math.sin(angle) ** 2
    )
    # The x axis is in the plane of the origin's meridian, and the y axis is `east`.
    x, z = rotate_in_plane(normal_radius + altitude + up, north, angle)
    z -= ECCENTRICITY_SQUARED * normal_radius * math.sin(angle)
    # Bowring's formula, whose error is below a millimetre at any altitude of an aircraft.
    axis_distance = math.hypot(x, east)
    reduced_latitude = math.atan2(z, (1 - FLATTENING) * axis_distance)
    evolute_radius = ECCENTRICITY_SQUARED * EQUATORIAL_RADIUS_METRES
    angle = math.atan2(
        z + evolute_radius / (1 - FLATTENING) * math.sin(reduced_latitude) ** 3,
        axis_distance - evolute_radius * math.cos(reduced_latitude) ** 3,
    )
    return math.degrees(angle), math.remainder(longitude + math.degrees(math.atan2(east, x)), 360)
