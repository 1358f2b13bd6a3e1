"""Plots the paths of the aircraft and the target, seen from above."""

import numpy as np

from drci_ros.core.arrays import FloatArray
from drci_ros.evaluation.report.plots import PALETTE, Plot, open_plot
from drci_ros.replay.flight.flight import RecordedFlight
from drci_ros.replay.flight.target_track import MAX_ABSOLUTE_VALUE, MAX_GAP_SECONDS

PLOT_SIZE_PIXELS = (300, 250)
MAX_POINT_COUNT = 1500
MIN_EXTENT_METRES = 10.0
MARGIN_FACTOR = 1.15
AIRCRAFT_COLOUR, TARGET_COLOUR = PALETTE[0], PALETTE[3]


def plot_ground_track(flight: RecordedFlight) -> Plot | None:
    """Returns None if the flight has no positions."""
    east, north = flight.telemetry.get_series("east"), flight.telemetry.get_series("north")
    aircraft = flight.clip_rows(np.column_stack([east, north[:, 1]]))
    aircraft = aircraft[(abs(aircraft) < MAX_ABSOLUTE_VALUE).all(axis=1)]
    target = flight.target_positions[:, :3]
    points = np.vstack([aircraft, target])[:, 1:]
    if not len(points):
        return None
    centre = (points.min(axis=0) + points.max(axis=0)) / 2
    extent = MARGIN_FACTOR * np.maximum(np.ptp(points, axis=0), MIN_EXTENT_METRES)
    half_size = (extent / PLOT_SIZE_PIXELS).max() * np.array(PLOT_SIZE_PIXELS) / 2
    limits = np.column_stack([centre - half_size, centre + half_size])
    paths = (
        ("aircraft", AIRCRAFT_COLOUR, aircraft, np.zeros(len(aircraft))),
        ("target", TARGET_COLOUR, target, flight.get_track_numbers(target[:, 0])),
    )
    with open_plot("Ground track", "Metres east", "Metres north", 1, PLOT_SIZE_PIXELS) as builder:
        builder.axes.set(xlim=limits[0], ylim=limits[1])
        builder.axes.locator_params(nbins=6, steps=(1, 2, 5, 10))
        for name, colour, rows, tracks in paths:
            if len(rows):
                builder.add_path(name, colour, *_downsample_path(rows, tracks).T)
        return builder.render_plot()


def _downsample_path(rows: FloatArray, tracks: FloatArray) -> FloatArray:
    """Returns points, with NaN at each gap and change of track."""
    is_break = (np.diff(rows[:, 0]) > MAX_GAP_SECONDS) | (np.diff(tracks) != 0)
    step = len(rows) // MAX_POINT_COUNT + 1
    pieces = []
    for part in np.split(rows[:, 1:], np.flatnonzero(is_break) + 1):
        pieces += [part[:-1:step], part[-1:], np.full((1, 2), np.nan)]
    return np.vstack(pieces[:-1])
