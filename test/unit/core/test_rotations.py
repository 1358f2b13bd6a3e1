import math

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.core.rotations import (
    convert_euler_to_matrix,
    convert_euler_to_quaternion,
    convert_quaternion_to_euler,
)

EULER_ANGLES = st.tuples(st.floats(-3.1, 3.1), st.floats(-1.5, 1.5), st.floats(-3.1, 3.1))


@given(EULER_ANGLES)
def test_euler_angles_round_trip_through_a_quaternion(angles):
    rotation = convert_euler_to_quaternion(*angles)
    assert convert_quaternion_to_euler(rotation) == pytest.approx(angles, abs=1e-9)


@given(EULER_ANGLES)
def test_matrix_is_the_product_of_rotations_about_z_y_and_x(angles):
    yaw, pitch, roll = (cv2.Rodrigues(vector)[0] for vector in np.fliplr(np.diag(angles)))
    assert convert_euler_to_matrix(*angles) == pytest.approx(yaw @ pitch @ roll, abs=1e-9)


def test_90_degree_yaw_gives_the_standard_wxyz_quaternion():
    assert convert_euler_to_quaternion(math.pi / 2) == pytest.approx((0.5**0.5, 0, 0, 0.5**0.5))
