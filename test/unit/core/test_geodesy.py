import math

from geographiclib.geodesic import Geodesic
from hypothesis import example, given
from hypothesis import strategies as st

from drci_ros.core.geodesy import offset_coordinates


@example(0.0, 179.9999, 90.0, 100.0)
@example(89.9999, 10.0, 0.0, 500.0)
@example(-90.0, 0.0, 30.0, 500.0)
@given(st.floats(-90, 90), st.floats(-180, 180), st.floats(-180, 180), st.floats(0, 3000))
def test_offset_matches_geographiclib_within_a_millimetre(latitude, longitude, azimuth, distance):
    expected = Geodesic.WGS84.Direct(latitude, longitude, azimuth, distance)
    east, north = (distance * function(math.radians(azimuth)) for function in (math.sin, math.cos))
    coordinates = offset_coordinates(latitude, longitude, 0, (east, north, 0))
    assert Geodesic.WGS84.Inverse(*coordinates, expected["lat2"], expected["lon2"])["s12"] < 1e-3
    assert abs(coordinates[1]) <= 180


def test_vertical_offset_keeps_the_coordinates():
    coordinates = offset_coordinates(47.4, 8.5, 4000, (0, 0, -3000))
    assert Geodesic.WGS84.Inverse(*coordinates, 47.4, 8.5)["s12"] < 1e-3
