"""Formats the results of the speed benchmark as text tables."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from drci_ros.bench.cases import FRAME_RATE, BenchmarkCase
from drci_ros.bench.measurements import FrameTiming, StartupCost

# The name of this package's tracker, which the others are compared with.
DRCI_TRACKER_NAME = "drci"
INTERFACE_TITLES = {
    "library": "library: from the image buffer to the result",
    "track": "track: each additional frame of an H.264 video or a directory of JPEG files",
    "replay": "replay: each additional frame of an MCAP bag",
    "node": f"node: from publishing an image to receiving its detection, at up to {FRAME_RATE} Hz",
}
STARTUP_TITLE = "start-up: a new process's time to its first result, and its peak memory"


@dataclass
class InterfaceResults:
    """The measurements of one interface, keyed by case and then by tracker name."""

    timings: dict[BenchmarkCase, dict[str, FrameTiming]] = field(default_factory=dict)
    startup_costs: dict[BenchmarkCase, dict[str, StartupCost]] = field(default_factory=dict)

    def has_startup_cost(self, resolution: str) -> bool:
        return any(case.resolution == resolution for case in self.startup_costs)


def format_tables(results_by_interface: Mapping[str, InterfaceResults]) -> Iterator[str]:
    """Yields one table for each interface, and then one of the start-up costs."""
    for interface, results in results_by_interface.items():
        rows = [
            case._asdict() | {"tracker": name} | _format_timing_cells(interface, name, timings)
            for case, timings in results.timings.items()
            for name in timings
        ]
        yield format_table(INTERFACE_TITLES[interface], rows, "tracker")
    rows = [
        {
            "interface": interface,
            "resolution": case.resolution,
            "encoding": case.encoding,
            "tracker": name,
            "seconds": f"{cost.startup_seconds:.2f}",
            "peak MB": f"{cost.peak_megabytes:.0f}",
        }
        for interface, results in results_by_interface.items()
        for case, costs in results.startup_costs.items()
        for name, cost in costs.items()
    ]
    if rows:
        yield format_table(STARTUP_TITLE, rows, "tracker")


def _format_timing_cells(
    interface: str, tracker_name: str, timings: Mapping[str, FrameTiming]
) -> dict[str, str]:
    timing = timings[tracker_name]
    frame_cell = format_number(1000 * timing.frame_seconds, 2)
    cpu_cell = format_number(1000 * timing.cpu_seconds, 2)
    if interface in ("track", "replay"):
        rate_cell = format_number(1 / timing.frame_seconds, 0)
        return {"mean ms": frame_cell, "CPU ms": cpu_cell, "frames a second": rate_cell}
    p99_cell = format_number(1000 * timing.p99_seconds, 2)
    cells = {"median ms": frame_cell, "99% ms": p99_cell, "CPU ms": cpu_cell}
    if interface == "node":
        cells["Hz"] = format_number(timing.frame_rate, 0)
        cells["% of a core"] = format_number(100 * timing.core_fraction, 0)
    cells["% found"] = format_number(100 * timing.found_fraction, 0)
    if len(timings) > 1:
        reference = timings[DRCI_TRACKER_NAME]
        time_ratio = timing.frame_seconds / reference.frame_seconds
        cpu_ratio = timing.cpu_seconds / reference.cpu_seconds
        cells[f"time / {DRCI_TRACKER_NAME}"] = format_number(time_ratio, 2)
        cells[f"CPU / {DRCI_TRACKER_NAME}"] = format_number(cpu_ratio, 2)
    return cells


def format_number(value: float, decimal_count: int) -> str:
    return "-" if math.isnan(value) else f"{value:.{decimal_count}f}"


def format_table(title: str, rows: list[dict[str, str]], last_name_heading: str) -> str:
    """Left-aligns the columns up to `last_name_heading`, and right-aligns the numbers after it."""
    headings = list(rows[0])
    columns = []
    for index, heading in enumerate(headings):
        cells = [heading, *(row[heading] for row in rows)]
        justify = str.ljust if index <= headings.index(last_name_heading) else str.rjust
        columns.append([justify(cell, max(map(len, cells))) for cell in cells])
    return "\n".join([title, *map("  ".join, zip(*columns, strict=True))])
