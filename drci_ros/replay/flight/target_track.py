"""The target's path on the ground, and its export as GeoJSON (RFC 7946)."""

import math
from array import array
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from drci_ros.control.estimates import ErrorEllipse, GeodeticFix, VectorEstimate
from drci_ros.core.arrays import FloatArray

GEOJSON_FILENAME = "target_track.geojson"
EMPTY_GEOJSON: dict[str, Any] = {"type": "FeatureCollection", "features": []}
# A line is interrupted where there is no estimate for this long.
MAX_GAP_SECONDS = 1.0
# Limits an hour's export to about 1 MB. The estimates are filtered, so little is lost.
MIN_EXPORT_PERIOD_SECONDS = 0.2
# About one centimetre.
COORDINATE_DECIMAL_COUNT = 7
# Larger values come from corrupt messages.
MAX_ABSOLUTE_VALUE = 1e9


class TargetTrack:
    """The accuracy is the semi-major axis of the 95% error ellipse, in metres.

    Attributes:
        is_recomputed: Whether the estimates were computed after the flight.
    """

    def __init__(self) -> None:
        self.is_recomputed = False
        self._positions = array("d")
        self._fixes = array("d")

    @property
    def positions(self) -> FloatArray:
        """Rows of seconds, metres east, metres north and accuracy."""
        return _select_valid_rows(np.reshape(self._positions, (-1, 4)))

    @property
    def fixes(self) -> FloatArray:
        """Rows of seconds, longitude, latitude and accuracy."""
        return _select_valid_rows(np.reshape(self._fixes, (-1, 4)))

    def add_position(self, seconds: float, position: VectorEstimate) -> None:
        accuracy = _compute_accuracy(position.covariance)
        self._positions.extend((seconds, *position.mean[:2], accuracy))

    def add_fix(self, seconds: float, fix: GeodeticFix) -> None:
        longitude = math.remainder(fix.longitude, 360)
        self._fixes.extend((seconds, longitude, fix.latitude, _compute_accuracy(fix.covariance)))


def build_geojson(
    fixes: FloatArray, tracks: Sequence[int], format_time: Callable[[float], str]
) -> dict[str, Any]:
    """Returns a FeatureCollection with one feature for each continuous part of a track.

    Args:
        fixes: See `TargetTrack.fixes`.
        tracks: The track number of each fix.
    """
    features = []
    for indices in _split_track(fixes, tracks):
        seconds, accuracies = fixes[indices, 0], fixes[indices, 3]
        coordinates = fixes[indices, 1:3].round(COORDINATE_DECIMAL_COUNT).tolist()
        times = list(map(format_time, seconds.tolist()))
        features.append(
            {
                "type": "Feature",
                # A LineString must have at least two positions.
                "geometry": {"type": "LineString", "coordinates": coordinates}
                if len(coordinates) > 1
                else {"type": "Point", "coordinates": coordinates[0]},
                "properties": {
                    "track": int(tracks[indices[0]]),
                    "start_time": times[0],
                    "end_time": times[-1],
                    "times": times,
                    "seconds": seconds.round(3).tolist(),
                    "accuracy_metres": accuracies.round(2).tolist(),
                },
            }
        )
    return EMPTY_GEOJSON | {"features": features}


def _split_track(fixes: FloatArray, tracks: Sequence[int]) -> Iterator[list[int]]:
    """Yields the indices to export. RFC 7946 also requires a split at the antimeridian."""
    is_break = (
        (np.diff(fixes[:, 0]) > MAX_GAP_SECONDS)
        | (np.diff(tracks) != 0)
        | (abs(np.diff(fixes[:, 1])) > 180)
    )
    for part in np.split(np.arange(len(fixes)), np.flatnonzero(is_break) + 1):
        if len(part):
            bins = (fixes[part, 0] - fixes[part[0], 0]) // MIN_EXPORT_PERIOD_SECONDS
            yield sorted({*part[np.unique(bins, return_index=True)[1]].tolist(), int(part[-1])})


def _compute_accuracy(covariance: tuple[float, ...]) -> float:
    try:
        return ErrorEllipse.from_covariance(covariance).semi_major_axis
    except ValueError:  # A negative variance.
        return math.nan


def _select_valid_rows(rows: FloatArray) -> FloatArray:
    valid_rows: FloatArray = rows[(abs(rows) < MAX_ABSOLUTE_VALUE).all(axis=1)]
    return valid_rows
