from contextlib import closing

import numpy as np
from support.builders.flights import (
    build_attitude_entry,
    build_height_entry,
    build_parameters_entry,
    build_twist_entry,
    write_flight,
)

from drci_ros.bags.reader import BagReader
from drci_ros.bags.settings import PlaybackRange
from drci_ros.replay.flight.telemetry import read_telemetry


def test_time_series_preserve_signs_of_angles_and_commands(tmp_path):
    entries = [
        build_parameters_entry(),
        build_attitude_entry(0, "vehicle", "x", 10),
        build_attitude_entry(1, "vehicle", "y", 20),
        build_attitude_entry(2, "vehicle", "z", 30),
        build_twist_entry(0, "drci_follow/cmd_vel", (1, 2, 3), (0, 0, np.pi)),
        build_height_entry(0, 12),
        build_twist_entry(0, "drci_gimbal/rates", angular=(0, np.pi / 2, -np.pi / 4)),
    ]
    with closing(BagReader([write_flight(tmp_path, entries)])) as bag:
        telemetry = read_telemetry(bag, PlaybackRange())
    expected_values = {
        "vehicle roll": [10, 0, 0],
        "vehicle pitch": [0, 20, 0],
        "vehicle yaw": [0, 0, 30],
        "forward": [1],
        "left": [2],
        "up": [3],
        "yaw rate": [180],
        "height": [12],
        "tilt rate": [90],
        "pan rate": [-45],
    }
    for name, values in expected_values.items():
        assert telemetry.get_series(name)[:, 1].round(6).tolist() == values, name
