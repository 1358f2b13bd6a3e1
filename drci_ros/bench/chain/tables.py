"""Formats the chain's results as text tables. A cell is a median over the rounds."""

import math
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

import numpy as np

from drci_ros.bench.chain.rows import CONSOLE_ROW, DECODE_ROW, GIMBAL_ROW, SCRIPT_ROW
from drci_ros.bench.chain.trial import TrialResult
from drci_ros.bench.tables import format_number, format_table

PROCESSES_TITLE = "processes: the parts of each row that has several"
VIEWER_TITLE = "viewer: one page of the console"


def format_chain_tables(
    title: str, results_by_row: Mapping[str, Sequence[TrialResult]]
) -> Iterator[str]:
    """Each row of `results_by_row` has one result for each round."""
    loads = {
        name: np.array([100 * sum(result.core_fractions.values()) for result in results])
        for name, results in results_by_row.items()
    }
    rows = []
    for name, results in results_by_row.items():
        cells = {"row": name, "% of a core": format_number(median(loads[name]), 1)}
        if len(results) > 1:
            cells["range"] = f"{loads[name].min():.1f}-{loads[name].max():.1f}"
        if DECODE_ROW in loads:
            excess_loads = loads[name] - loads[DECODE_ROW]
            cells["above decode"] = format_number(median(excess_loads), 1)
            if SCRIPT_ROW in loads:
                ratios = excess_loads / (loads[SCRIPT_ROW] - loads[DECODE_ROW])
                cells["/ script"] = format_number(median(ratios), 2)
        rows.append(cells | _format_memory_cells(results) | _format_task_cells(results))
    yield format_table(title, rows, "row")
    rows = [
        {"row": name, "process": process} | _format_process_cells(process, results)
        for name, results in results_by_row.items()
        for process in results[0].core_fractions
        if len(results[0].core_fractions) > 1
    ]
    if rows:
        yield format_table(PROCESSES_TITLE, rows, "process")
    if results := results_by_row.get(CONSOLE_ROW, ()):
        delay_seconds = median(result.view_delay_seconds for result in results)
        cells = {
            "row": CONSOLE_ROW,
            "images/s": format_number(median(result.view_rate for result in results), 0),
            "median delay ms": format_number(1000 * delay_seconds, 0),
        }
        if GIMBAL_ROW in loads:
            cells["above gimbal"] = format_number(median(loads[CONSOLE_ROW] - loads[GIMBAL_ROW]), 1)
        yield format_table(VIEWER_TITLE, [cells], "row")


def _format_memory_cells(results: Sequence[TrialResult]) -> dict[str, str]:
    totals = [np.sum(list(result.memory_usages.values()), axis=0) for result in results]
    pss, rss = np.median(totals, axis=0)
    return {"PSS MB": format_number(pss, 0), "RSS MB": format_number(rss, 0)}


def _format_task_cells(results: Sequence[TrialResult]) -> dict[str, str]:
    """The latencies of all rounds are pooled."""
    latencies = [latency for result in results for latency in result.latencies_seconds]
    milliseconds = [1000 * latency for latency in latencies if latency is not None]
    median_latency, p99_latency = np.percentile(milliseconds or [math.nan], (50, 99))
    return {
        "median ms": format_number(median_latency, 1),
        "99% ms": format_number(p99_latency, 1),
        "steps": f"{len(milliseconds)}/{len(latencies)}" if latencies else "-",
        "% frames": format_number(100 * median(result.frame_fraction for result in results), 0),
        "commands/s": format_number(median(result.command_rate for result in results), 0),
        "setpoints/s": format_number(median(result.setpoint_rate for result in results), 0),
    }


def _format_process_cells(process: str, results: Sequence[TrialResult]) -> dict[str, str]:
    load = median(result.core_fractions[process] for result in results)
    pss = median(result.memory_usages[process].pss_megabytes for result in results)
    return {"% of a core": format_number(100 * load, 1), "PSS MB": format_number(pss, 0)}
