import numpy as np
import pytest

from drci_ros.vehicle.ground_filter import GroundFilter


def fly_over(get_surface_level, distance, speed=3.0):
    """Returns the positions along a flight at 30 m, and the ground's levels and their errors."""
    ground_filter, positions = GroundFilter(), np.arange(0, distance, speed / 5)
    grounds = [
        ground_filter.add_clearance((east, 0, 30), 30 - get_surface_level(east), east / speed)
        for east in positions
    ]
    return positions, *np.transpose([(item.mean[2], item.covariance[8] ** 0.5) for item in grounds])


@pytest.mark.parametrize("slope", [0.3, -0.3])
def test_level_follows_a_slope(slope):
    positions, levels, _ = fly_over(lambda east: slope * east, 60)
    assert levels == pytest.approx(slope * positions)


@pytest.mark.parametrize(("height", "width"), [(1.8, 0.7), (12, 15), (4, 25), (-3, 4)])
def test_level_ignores_a_person_a_tree_a_roof_and_a_ditch(height, width):
    _, levels, errors = fly_over(lambda east: 5 + height * (10 < east < 10 + width), 60)
    assert levels == pytest.approx(5)
    assert errors.max() > abs(height) / 3 > errors[-1]


@pytest.mark.parametrize("step", [6, -6])
def test_level_reaches_a_plateau(step):
    assert fly_over(lambda east: step * (east > 10), 100)[1][-1] == pytest.approx(step)


def test_level_recovers_from_a_first_reading_of_a_roof():
    assert fly_over(lambda east: 8 * (east < 5), 15)[1][-1] == 0


def test_tree_that_comes_into_range_is_not_the_ground():
    ground_filter = GroundFilter()
    ground_filter.add_clearance((0, 0, 10), 10, 0)
    for index in range(20):
        ground = ground_filter.add_clearance((500 + index / 2, 0, 30), 11, 100 + index / 5)
        assert ground.mean[2] == 0


def test_height_reset_keeps_the_clearance():
    ground_filter = GroundFilter()
    ground_filter.add_clearance((0, 0, 10), 10, 0)
    assert ground_filter.add_clearance((0, 0, 14), 10, 0.2).mean[2] == 4
