"""The recomputed target track uses each parameter's value of the time."""

import math
from contextlib import closing

import numpy as np
import pytest
from support.builders import bags, flights
from support.builders.zoom_bags import build_info_entry

from drci_ros.bags.reader import BagReader
from drci_ros.bags.serialisation import build_header, build_message
from drci_ros.bags.target_track import estimate_target_track
from drci_ros.core.boxes import Box
from drci_ros.ros import topics

RATE_HZ = 30
CHANGE_SECONDS = 2
INITIAL_VALUES = {"fixed_lens": "True", "camera_delay": "0.1", "heading_error": "1.0"}


def build_flight_entries():
    """The vehicle turns at a constant rate, so the delay changes the target's azimuth."""
    _, _, optics = build_info_entry(flights.EMPTY_HEADER, 1)
    entries = [flights.build_entry(-0.1, topics.TRACKER_OPTICS.name, optics)]
    for index in range(4 * RATE_HZ):
        seconds, offset = index / RATE_HZ, 0.1 * math.sin(index)
        ray = np.array([offset / 500, 0, 1])
        vector = build_message("geometry_msgs/msg/Vector3", *ray / np.linalg.norm(ray))
        header = build_header(bags.get_frame_stamp(index), "")
        bearing = build_message(topics.VECTOR_TYPE, header, vector)
        box = Box.from_centre(320 + offset, 240, 20, 40)
        entries += [
            flights.build_height_entry(seconds, 10),
            flights.build_attitude_entry(seconds, "vehicle", "z", 10 * seconds),
            flights.build_attitude_entry(seconds, "gimbal", "y", 30),
            flights.build_entry(seconds + 0.001, topics.TRACKER_BEARING.name, bearing),
            bags.build_detections_entry(box, index, "/drone/drci_tracker/detections", track_id="1"),
        ]
    return entries


@pytest.fixture
def estimate_positions(tmp_path_factory):
    """Returns the positions before the change, and those after the filters have settled."""

    def estimate_positions(*snapshots):
        entries = [
            flights.build_parameters_entry(-0.1),
            *(
                flights.build_parameters_entry(seconds, drci_locator=values)
                for seconds, values in snapshots
            ),
            *build_flight_entries(),
        ]
        directory = flights.write_flight(tmp_path_factory.mktemp("flight"), entries)
        with closing(BagReader([directory])) as bag:
            points = list(estimate_target_track(bag))
        _, change_time, _ = flights.build_parameters_entry(CHANGE_SECONDS)
        earlier = [point.estimate.position for point in points if point.log_time < change_time]
        assert earlier
        return earlier, points[-1].estimate.position

    return estimate_positions


@pytest.mark.parametrize("change", [{"camera_delay": "0.3"}, {"heading_error": "10.0"}])
def test_change_applies_from_its_time(estimate_positions, change):
    # The recorder reads the initial values after the first detections.
    initial_snapshot, changed_values = (1, INITIAL_VALUES), INITIAL_VALUES | change
    expected_earlier, unchanged_last = estimate_positions((0, INITIAL_VALUES))
    _, expected_last = estimate_positions((0, changed_values))
    earlier, last = estimate_positions(initial_snapshot, (CHANGE_SECONDS, changed_values))
    assert earlier == expected_earlier
    for position, is_expected in ((last, True), (unchanged_last, False)):
        # The last estimates can be for neighbouring frames, which are 0.1 m apart.
        is_equal = np.allclose(position.mean, expected_last.mean, atol=0.15) and np.allclose(
            position.covariance, expected_last.covariance, rtol=0.05, atol=0.02
        )
        assert is_equal == is_expected
