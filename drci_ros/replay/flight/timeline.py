"""Lays out states and time series on one time axis, for templates/timeline.html.

Only the paths stretch with the page. The labels are HTML, so they stay legible on a phone, which
a matplotlib figure would not. Brief states and extreme values stay visible in a long flight.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from drci_ros.core.arrays import FloatArray
from drci_ros.evaluation.report.plots import (
    LOST_BAND_COLOUR,
    MAX_LINE_POINT_COUNT,
    PALETTE,
    TICK_STEPS,
)
from drci_ros.evaluation.report.svg import merge_spans
from drci_ros.replay.flight.events import FlightEvent, Interval
from drci_ros.replay.flight.target_track import MAX_ABSOLUTE_VALUE

# Path coordinates are percentages of the plot's width and height.
MIN_BAR_WIDTH_PERCENT = 0.3
MIN_MARKER_SPACING_PERCENT = 0.3
# The distance between two events' numbers on a wide screen, and on a phone.
WIDE_LABEL_SPACING_PERCENT = 5.5
NARROW_LABEL_SPACING_PERCENT = 11
MAX_TIME_TICK_COUNT = 8
MAX_VALUE_TICK_COUNT = 4
Y_MARGIN_FRACTION = 0.08

# A line is interrupted by a gap of at least this duration and this many median periods.
MIN_GAP_SECONDS = 0.3
MIN_GAP_PERIOD_COUNT = 3


class StateRow(NamedTuple):
    """The intervals of one state. Each state has a row, so none can cover another."""

    name: str
    colour: str
    intervals: Sequence[Interval]


class TimeSeriesPanel(NamedTuple):
    """A series has rows of (seconds, value).

    Attributes:
        min_y_range: Is always visible.
        series: By caption.
        limits: Series whose values each hold until the next. They do not extend the y range.
    """

    title: str
    min_y_range: Interval
    series: Mapping[str, FloatArray]
    limits: Sequence[FloatArray] = ()
    limit_caption: str = "limit"


class Tick(NamedTuple):
    percent: float
    label: str


class Marker(NamedTuple):
    """`label_class` selects the screens that have space for `number`; it is empty for none."""

    percent: float
    number: int
    event: FlightEvent
    label_class: str


class Shape(NamedTuple):
    """`style` is a class of style.css."""

    name: str
    colour: str
    path_data: str
    style: str = "line"


class Panel(NamedTuple):
    title: str
    ticks: list[Tick]
    lines: list[Shape]


class Timeline(NamedTuple):
    ticks: list[Tick]
    markers: list[Marker]
    state_groups: dict[str, list[Shape]]
    panels: list[Panel]


def build_timeline(
    time_range: Interval,
    state_groups: Mapping[str, list[StateRow]],
    panels: Sequence[TimeSeriesPanel],
    events: Sequence[FlightEvent],
) -> Timeline:
    """Omits the rows and panels that have no data in `time_range`."""
    # A recording with a single timestamp has an empty range.
    time_range = time_range[0], max(time_range[1], time_range[0] + 1e-3)
    bars = {
        title: list(filter(None, (_build_bars(row, time_range) for row in rows)))
        for title, rows in state_groups.items()
    }
    return Timeline(
        _build_ticks(time_range, MAX_TIME_TICK_COUNT),
        _build_markers(events, time_range),
        {title: shapes for title, shapes in bars.items() if shapes},
        list(filter(None, (_build_panel(panel, time_range) for panel in panels))),
    )


def _convert_to_percent(value: float, value_range: Interval) -> float:
    return round(100 * (value - value_range[0]) / (value_range[1] - value_range[0]), 2)


def _build_ticks(value_range: Interval, max_count: int) -> list[Tick]:
    low, high = sorted(value_range)
    values = np.asarray(MaxNLocator(max_count, steps=TICK_STEPS).tick_values(low, high))
    return [
        Tick(_convert_to_percent(value, value_range), f"{value + 0.0:g}")
        for value in values.round(9).tolist()
        if low <= value <= high
    ]


def _build_markers(events: Sequence[FlightEvent], time_range: Interval) -> list[Marker]:
    """Numbers `events` from 1, and marks those that are not node statuses."""
    markers: list[Marker] = []
    last_wide_percent = last_narrow_percent = -math.inf
    for number, event in enumerate(events, 1):
        percent = max(_convert_to_percent(event.elapsed_seconds, time_range), 0)
        is_hidden = markers and percent - markers[-1].percent < MIN_MARKER_SPACING_PERCENT
        if event.is_node_status or is_hidden:
            continue
        label_class = ""
        if percent - last_wide_percent >= WIDE_LABEL_SPACING_PERCENT:
            label_class, last_wide_percent = "wide-screen", percent
            if percent - last_narrow_percent >= NARROW_LABEL_SPACING_PERCENT:
                label_class, last_narrow_percent = "any-screen", percent
        markers.append(Marker(percent, number, event, label_class))
    return markers


def _build_bars(row: StateRow, time_range: Interval) -> Shape | None:
    spans = [
        (_convert_to_percent(start, time_range), _convert_to_percent(end, time_range))
        for start, end in row.intervals
    ]
    bars = merge_spans(spans, (0, 100), MIN_BAR_WIDTH_PERCENT)
    path_data = "".join(f"M{left:g} 0H{right:g}V100H{left:g}z" for left, right in bars)
    return Shape(row.name, row.colour, path_data, "bar") if bars else None


def _build_panel(panel: TimeSeriesPanel, time_range: Interval) -> Panel | None:
    series = {}
    for caption, rows in panel.series.items():
        seconds, values = rows.T
        is_in_range = (time_range[0] <= seconds) & (seconds <= time_range[1])
        series[caption] = rows[is_in_range & (abs(values) < MAX_ABSOLUTE_VALUE)]
    if not any(map(len, series.values())):
        return None
    values = np.concatenate([panel.min_y_range, *(rows[:, 1] for rows in series.values())])
    margin = Y_MARGIN_FRACTION * float(np.ptp(values))
    # The y axis of SVG points down.
    y_range = float(values.max()) + margin, float(values.min()) - margin
    lines = [
        Shape(caption, PALETTE[index], _format_envelope(rows, time_range, y_range))
        for index, (caption, rows) in enumerate(series.items())
        if len(rows)
    ]
    if path_data := "".join(_format_steps(rows, time_range, y_range) for rows in panel.limits):
        lines.append(Shape(panel.limit_caption, LOST_BAND_COLOUR, path_data, "dashed"))
    return Panel(panel.title, _build_ticks(y_range, MAX_VALUE_TICK_COUNT), lines)


def _format_envelope(rows: FloatArray, time_range: Interval, y_range: Interval) -> str:
    """Keeps the minimum and maximum of each time bin, in order, and starts anew at each gap."""
    seconds, values = rows.T
    periods = np.diff(seconds, prepend=-np.inf)
    is_gap = periods >= max(MIN_GAP_SECONDS, MIN_GAP_PERIOD_COUNT * float(np.median(periods)))
    low, high = time_range
    bin_indices = (MAX_LINE_POINT_COUNT * (seconds - low) / (high - low)).astype(int)
    commands = []
    for indices in np.split(np.arange(len(rows)), np.flatnonzero(np.diff(bin_indices)) + 1):
        extremes = indices[sorted({values[indices].argmin(), values[indices].argmax()})]
        points = [
            f"{_convert_to_percent(x, time_range):g} {_convert_to_percent(y, y_range):.1f}"
            for x, y in rows[extremes].tolist()
        ]
        # The repeated point makes an isolated sample visible as a dot.
        commands += [f"M{points[0]}", *points] if is_gap[indices].any() else points
    return " ".join(commands)


def _format_steps(rows: FloatArray, time_range: Interval, y_range: Interval) -> str:
    """The first value also holds before its time."""
    changes = rows[np.flatnonzero(np.append(True, rows[1:, 1] != rows[:-1, 1]))[: len(rows)]]
    inner_edges = (_convert_to_percent(seconds, time_range) for seconds in changes[1:, 0])
    edges = np.clip([0, *inner_edges, 100], 0, 100)
    return "".join(
        f"M{left:g} {_convert_to_percent(value, y_range):g}H{right:g}"
        for left, right, value in zip(edges, edges[1:], changes[:, 1], strict=False)
        if left < right and y_range[1] <= value <= y_range[0]
    )
