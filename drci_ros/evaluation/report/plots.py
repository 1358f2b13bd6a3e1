"""The plots of the reports: accuracy curves, accuracy against speed, timelines and reliability."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.evaluation.failure_intervals import find_failure_intervals
from drci_ros.evaluation.metrics import (
    IOU_THRESHOLDS,
    NORMALISED_ERROR_THRESHOLDS,
    PIXEL_ERROR_THRESHOLDS,
)
from drci_ros.evaluation.reliability import Reliability
from drci_ros.evaluation.report.svg import (
    TICK_FORMAT,
    add_axes,
    draw_bars,
    draw_line,
    export_svg,
    open_figure,
    set_tooltip,
    set_x_limits,
)

# The Okabe-Ito palette, which colour-blind readers can distinguish.
PALETTE = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777", "#b8a500")
LOST_BAND_COLOUR = "#d55e00"
ABSENT_BAND_COLOUR = "#777777"
SKIPPED_BAND_COLOUR = "#e69f00"

# style.css has a class for each of these, and for "band" and "dot", to draw the legend.
LINE_STYLES: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 2},
    "thin": {"linewidth": 1, "alpha": 0.8},
    "dashed": {"linewidth": 1, "dashes": (3, 3)},
}

PLOT_SIZE_PIXELS = (400, 260)
TIMELINE_WIDTH_PIXELS = 1000
TIMELINE_HEIGHT_PIXELS = 90
# Left, top, right and bottom.
MARGINS_PIXELS = (52, 10, 20, 40)
MAX_LINE_POINT_COUNT = 500
TICK_STEPS = (1, 2, 5, 10)

# For each curve in results.json: its title, x label and x values.
CURVE_SPECS = {
    "success": ("Success", "IoU threshold", IOU_THRESHOLDS),
    "precision": ("Precision", "Centre error in pixels", PIXEL_ERROR_THRESHOLDS),
    "normalised_precision": (
        "Normalised precision",
        "Centre error in target sizes",
        NORMALISED_ERROR_THRESHOLDS,
    ),
}


class LegendEntry(NamedTuple):
    name: str
    colour: str
    style: str


class Plot(NamedTuple):
    """A rendered plot. The templates write its title and legend as HTML, so that they can wrap."""

    title: str
    svg: str
    legend: list[LegendEntry]


class PlotBuilder:
    """Draws named series on `axes`, and collects their legend entries."""

    def __init__(self, axes: Axes, title: str) -> None:
        self.axes = axes
        self._title = title
        self._legend: list[LegendEntry] = []

    def add_line(
        self, name: str, colour: str, xs: FloatArray, ys: FloatArray, style: str = "line"
    ) -> None:
        """Downsamples a long line to its local minima, so that no failure is hidden."""
        if len(xs) > MAX_LINE_POINT_COUNT:
            offsets = np.linspace(0, len(xs), MAX_LINE_POINT_COUNT, endpoint=False).astype(int)
            xs, ys = xs[offsets], np.fmin.reduceat(ys, offsets)
        ys = ys.clip(*self.axes.get_ylim())
        if np.isfinite(ys).any():
            draw_line(self.axes, xs, ys, name, color=colour, **LINE_STYLES[style])
            self._legend.append(LegendEntry(name, colour, style))

    def add_path(self, name: str, colour: str, xs: FloatArray, ys: FloatArray) -> None:
        """Draws a curve in the plane, with a dot at its end."""
        draw_line(self.axes, xs, ys, name, color=colour, **LINE_STYLES["line"])
        self.axes.plot(xs[-1], ys[-1], "o", color=colour, markersize=8)
        self._legend.append(LegendEntry(name, colour, "line"))

    def add_bands(self, name: str, colour: str, xs: FloatArray, mask: IntegerArray) -> None:
        """Shades the x ranges where `mask` is true."""
        edges = np.append(xs, xs[-1])
        rows_per_pixel = int(len(xs) / self.axes.bbox.width)
        spans = []
        for interval in find_failure_intervals(name, mask, rows_per_pixel):
            start, end = edges[interval.first_index], edges[interval.last_index + 1]
            spans.append((min(start, end), max(start, end)))
        if spans:
            y_range = self.axes.get_ylim()
            draw_bars(self.axes, spans, y_range, name, min_width_pixels=1, color=colour, alpha=0.22)
            self._legend.append(LegendEntry(name, colour, "band"))

    def add_point(
        self, name: str, colour: str, x: float, y: float, y_interval: Sequence[float] = ()
    ) -> None:
        """Draws a dot, with an error bar over `y_interval` unless that is empty."""
        if y_interval:
            self.axes.plot([x, x], y_interval, color=colour, **LINE_STYLES["line"])
        (marker,) = self.axes.plot(x, y, "o", color=colour, markersize=10, clip_on=False)
        set_tooltip(marker, name)
        self._legend.append(LegendEntry(name, colour, "dot"))

    def render_plot(self) -> Plot:
        figure: Any = self.axes.figure
        return Plot(self._title, export_svg(figure, self._title or "Timeline"), self._legend)


def assign_colours(names: Iterable[str]) -> dict[str, str]:
    return {name: PALETTE[index % len(PALETTE)] for index, name in enumerate(names)}


@contextmanager
def open_timeline(
    title: str, x_label: str, xs: FloatArray, height_pixels: int = TIMELINE_HEIGHT_PIXELS
) -> Iterator[PlotBuilder]:
    """Yields a wide plot of values from 0 to 1 over the range of `xs`."""
    with open_plot(title, x_label, "", 1, (TIMELINE_WIDTH_PIXELS, height_pixels)) as builder:
        set_x_limits(builder.axes, float(xs.min()), float(xs.max()))
        builder.axes.xaxis.set_major_locator(MaxNLocator(16, steps=TICK_STEPS))
        builder.axes.set_yticks([0, 0.5, 1])
        yield builder


def plot_accuracy_curves(curves: Mapping[str, Mapping[str, list[float]]]) -> list[Plot]:
    """Plots each tracker's curves, given in the format of results.json."""
    plots = []
    for curve_name, (title, x_label, thresholds) in CURVE_SPECS.items():
        with open_plot(title, x_label, "% of frames", 100) as builder:
            builder.axes.set_xlim(0, thresholds[-1])
            for name, colour in assign_colours(curves).items():
                builder.add_line(name, colour, thresholds, 100 * np.array(curves[name][curve_name]))
            plots.append(builder.render_plot())
    return plots


def plot_accuracy_against_speed(trackers: Mapping[str, Any]) -> Plot | None:
    """Plots the `trackers` of results.json. Returns None if none of them has recorded times."""
    frame_rates = {
        name: 1000 / entry["milliseconds"]
        for name, entry in trackers.items()
        if entry["milliseconds"]
    }
    if not frame_rates:
        return None
    colours = assign_colours(trackers)
    with open_plot("Accuracy against speed", "Frames per second", "AUC", 100) as builder:
        axes = builder.axes
        axes.set_xlim(min(frame_rates.values()) / 2, max(frame_rates.values()) * 2)
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_major_formatter(TICK_FORMAT)
        axes.minorticks_off()
        for name, frame_rate in frame_rates.items():
            auc, interval = trackers[name]["auc"], trackers[name]["intervals"].get("auc", ())
            builder.add_point(name, colours[name], frame_rate, auc, interval)
        return builder.render_plot()


def render_reliability_svg(reliability: Reliability) -> str:
    """Returns a reliability diagram as the contents of a stand-alone SVG file."""
    scores, fractions = reliability.mean_scores, reliability.on_target_fractions
    title, y_label = "Reliability of the score", "Fraction of frames on the target"
    with open_plot(title, "Score", y_label, 1) as builder:
        builder.axes.figure.set_facecolor("white")
        builder.axes.set_xlim(0, 1)
        diagonal = np.array([0.0, 1.0])
        builder.add_line("Perfect calibration", ABSENT_BAND_COLOUR, diagonal, diagonal, "dashed")
        builder.add_line("Measured", PALETTE[0], scores, fractions)
        for score, fraction, count in zip(scores, fractions, reliability.frame_counts, strict=True):
            builder.add_point(f"{count:,} frames", PALETTE[0], score, fraction)
        return builder.render_plot().svg


@contextmanager
def open_plot(
    title: str,
    x_label: str,
    y_label: str,
    max_y: float,
    size_pixels: tuple[int, int] = PLOT_SIZE_PIXELS,
) -> Iterator[PlotBuilder]:
    width, height = size_pixels
    left, top, right, bottom = MARGINS_PIXELS
    with open_figure(left + width + right, top + height + bottom) as figure:
        axes = add_axes(figure, left, top, width, height)
        axes.set(xlabel=x_label, ylabel=y_label, ylim=(0, max_y))
        axes.grid()
        yield PlotBuilder(axes, title)
