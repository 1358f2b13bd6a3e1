"""Creates matplotlib figures, and exports them as compact, reproducible SVG for inline use.

The reports must also work with matplotlib 3.5, the version in Ubuntu 22.04.
"""

import html
import io
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import PathPatch
from matplotlib.path import Path

from drci_ros.core.arrays import FloatArray

# At this resolution, a pixel, a point and an SVG user unit are all equal.
PIXELS_PER_INCH = 72
# style.css replaces black by the page's text colour, to support dark mode.
TEXT_COLOUR = "#000000"
GRID_COLOUR = "#88888844"
PLOT_STYLE: dict[str, Any] = {
    "svg.hashsalt": "drci",
    "svg.fonttype": "none",
    "font.size": 12,
    "font.sans-serif": ["DejaVu Sans"],
    "axes.axisbelow": True,
    "axes.edgecolor": GRID_COLOUR,
    "axes.facecolor": "none",
    "figure.facecolor": "none",
    "grid.color": GRID_COLOUR,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.solid_capstyle": "round",
    "lines.dash_capstyle": "round",
    # Simplification could remove a brief extreme. The callers downsample instead.
    "path.simplify": False,
}
TICK_FORMAT = "{x:g}"
TOOLTIP_ID_PREFIX = "tooltip-"


@contextmanager
def open_figure(width_pixels: float, height_pixels: float) -> Iterator[Figure]:
    """Yields a figure with PLOT_STYLE in place of the user's matplotlibrc until the block ends."""
    size_inches = width_pixels / PIXELS_PER_INCH, height_pixels / PIXELS_PER_INCH
    with matplotlib.style.context(["default", PLOT_STYLE]), warnings.catch_warnings():
        # The browser draws the text, so it may use characters that matplotlib's font lacks.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield Figure(size_inches, dpi=PIXELS_PER_INCH)


def add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Adds axes at a position in pixels from the top left corner of `figure`."""
    total_width, total_height = figure.bbox.size
    bottom = total_height - top - height
    axes = figure.add_axes(
        (left / total_width, bottom / total_height, width / total_width, height / total_height)
    )
    axes.xaxis.set_major_formatter(TICK_FORMAT)
    axes.yaxis.set_major_formatter(TICK_FORMAT)
    return axes


def set_x_limits(axes: Axes, low: float, high: float) -> None:
    """Widens an empty range, which a recording with a single timestamp has."""
    axes.set_xlim(low, max(high, low + 1e-3))


def draw_line(axes: Axes, xs: FloatArray, ys: FloatArray, tooltip: str, **style: Any) -> None:
    """Draws a line that is interrupted at NaN. An isolated point appears as a dot."""
    is_finite = np.pad(np.isfinite(ys), 1)
    is_isolated = is_finite[1:-1] & ~is_finite[:-2] & ~is_finite[2:]
    # A repeated point is a segment of zero length, whose round caps are visible.
    (line,) = axes.plot(*np.repeat([xs, ys], 1 + is_isolated, axis=1), clip_on=False, **style)
    set_tooltip(line, tooltip)


def draw_bars(
    axes: Axes,
    spans: Iterable[tuple[float, float]],
    y_range: tuple[float, float],
    tooltip: str,
    min_width_pixels: float,
    **style: Any,
) -> None:
    """Draws a bar over each (start, end) within the x limits, and merges bars that overlap."""
    low, high = axes.get_xlim()
    min_width = min_width_pixels * (high - low) / axes.bbox.width
    bars = merge_spans(spans, (low, high), min_width)
    bottom, top = y_range
    corners = [[(left, bottom), (right, bottom), (right, top), (left, top)] for left, right in bars]
    path = Path.make_compound_path_from_polys(np.reshape(corners, (-1, 4, 2)))
    patch = PathPatch(path, linewidth=0, clip_on=False, **style)
    set_tooltip(axes.add_artist(patch), tooltip)


def merge_spans(
    spans: Iterable[tuple[float, float]], limits: tuple[float, float], min_width: float
) -> list[list[float]]:
    """Clips each (start, end) to `limits`, widens it to `min_width`, and merges overlaps."""
    low, high = limits
    merged: list[list[float]] = []
    for start, end in sorted(spans):
        if end >= low and start <= high:
            left = max(start, low)
            right = max(min(end, high), left + min_width)
            if merged and left <= merged[-1][1]:
                merged[-1][1] = max(merged[-1][1], right)
            else:
                merged.append([left, right])
    return merged


def set_tooltip(artist: Artist, text: str) -> None:
    """Encodes `text` in the artist's id, which `export_svg` converts to a <title> element."""
    artist.set_gid(TOOLTIP_ID_PREFIX + text.encode(errors="replace").hex())


def export_svg(figure: Figure, description: str) -> str:
    """Returns an <svg> element in which all text is escaped. Call it inside `open_figure`."""
    buffer = io.StringIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", metadata=metadata)
    attributes_and_body = buffer.getvalue().partition("<svg")[2]
    svg = f'<svg role="img" aria-label="{html.escape(description)}"{attributes_and_body}'
    svg = re.sub(r'(?<=<path d=")[^"]*', _shorten_path_data, svg)
    # matplotlib's group ids, such as "axes_1", would repeat in a page with several plots.
    svg = re.sub(r'<g id="([^"]*)"(/?)>', _replace_group_id, svg)
    return re.sub(r">\s+<", "><", svg)


def _shorten_path_data(match: re.Match[str]) -> str:
    """Truncates the coordinates to a hundredth of a pixel."""
    return " ".join(re.sub(r"(\.\d\d)\d+", r"\1", match[0]).split())


def _replace_group_id(match: re.Match[str]) -> str:
    group_id, is_empty = match.groups()
    if is_empty:
        return ""
    if not group_id.startswith(TOOLTIP_ID_PREFIX):
        return "<g>"
    tooltip = bytes.fromhex(group_id.removeprefix(TOOLTIP_ID_PREFIX)).decode()
    return f"<g><title>{html.escape(tooltip)}</title>"
