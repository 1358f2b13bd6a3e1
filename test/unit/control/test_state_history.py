import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from drci_ros.control.state_history import AttitudeHistory, StateHistory
from drci_ros.core.rotations import convert_euler_to_quaternion
from drci_ros.core.time import ClockReading

EULER_ANGLES = st.tuples(*[st.floats(-4, 4)] * 3)
SAMPLES = st.lists(st.tuples(st.floats(0, 0.3), EULER_ANGLES, EULER_ANGLES), max_size=12)


@given(SAMPLES, st.booleans(), st.sampled_from([None, 0.5]), st.floats(99, 104))
def test_batch_rotation_matches_the_scalar_one(samples, is_inverted, mount_pitch, start_time):
    attitudes, stamp = AttitudeHistory(is_inverted, mount_pitch), 100.0
    for interval, vehicle_angles, gimbal_angles in samples:
        stamp += interval
        now = ClockReading(stamp, stamp)
        attitudes.add_vehicle_attitude(stamp, convert_euler_to_quaternion(*vehicle_angles), now)
        attitudes.add_gimbal_attitude(stamp, convert_euler_to_quaternion(*gimbal_angles), now)
    times, direction = start_time + np.linspace(0, 2, 21), (0.8, 0.36, 0.48)
    tables = attitudes.build_angle_tables(start_time)
    rotated = attitudes.rotate_samples_to_world(times[:, None], np.c_[list(direction)], tables)
    expected = [attitudes.rotate_to_world(time, [direction])[0] for time in times]
    assert pytest.approx(np.array(expected), abs=1e-4) == rotated[:, :, 0].T


@pytest.mark.parametrize(("rate_hz", "timeout_seconds"), [(4, 0.27), (10, 0.22), (200, 0.22)])
def test_timeout_is_shorter_for_a_fast_stream(rate_hz, timeout_seconds):
    history = StateHistory()
    for time in np.linspace(1, 3, 2 * rate_hz + 1):
        history.add_sample(time, (0, 0, 0), ClockReading(time, time))
    assert history.watchdog.is_fresh(3 + timeout_seconds - 0.005)
    assert not history.watchdog.is_fresh(3 + timeout_seconds + 0.005)
