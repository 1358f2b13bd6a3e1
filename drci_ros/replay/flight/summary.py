"""Summarises a recorded flight in a few sentences, for the report and for the terminal."""

from collections.abc import Iterator, Mapping
from typing import Any

from drci_ros.replay.flight.events import EventKind

MIN_MINUTES_FORMAT_SECONDS = 120
# For each kind of event that the summary counts: its singular and its plural.
PROBLEM_NOUNS = {
    EventKind.INSIDE_STAND_OFF: (
        "approach inside the stand-off",
        "approaches inside the stand-off",
    ),
    EventKind.NO_IMAGES: ("camera outage", "camera outages"),
    EventKind.RESTARTED: ("restart of the tracker", "restarts of the tracker"),
    EventKind.SILENT: ("status timeout", "status timeouts"),
    EventKind.GIMBAL_LIMIT: ("gimbal limit warning", "gimbal limit warnings"),
    EventKind.SELECTION_REFUSED: ("refused selection", "refused selections"),
    EventKind.RECORDING_GAP: ("gap in the recording", "gaps in the recording"),
}


def format_duration(seconds: float) -> str:
    if seconds < MIN_MINUTES_FORMAT_SECONDS:
        return f"{seconds:.1f} s"
    return "{} min {} s".format(*divmod(round(seconds), 60))


def describe_flight(results: Mapping[str, Any]) -> list[str]:
    """Takes results.json. Returns a paragraph each for tracking, following and other problems."""
    events: dict[EventKind, list[dict[str, Any]]] = {kind: [] for kind in EventKind}
    for event in results["events"]:
        events[EventKind(event["kind"])].append(event)
    problems = [
        _format_count(len(events[kind]), *nouns)
        for kind, nouns in PROBLEM_NOUNS.items()
        if events[kind]
    ]
    paragraphs = [
        " ".join(_describe_tracking(results["flight"], events)),
        " ".join(_describe_following(results["flight"], events)),
        f"Warnings: {', '.join(problems)}." if problems else "",
    ]
    return list(filter(None, paragraphs))


def _describe_tracking(
    flight: Mapping[str, Any], events: Mapping[EventKind, list[dict[str, Any]]]
) -> Iterator[str]:
    if not flight["tracks"]:
        yield "No target was tracked."
        return
    subject = "The target was" if flight["tracks"] == 1 else f"{flight['tracks']:,} selections were"
    losses = _format_count(flight["losses"], "loss", "losses") if flight["losses"] else "no loss"
    if flight["losses"]:
        qualifier = "up to " if flight["losses"] > 1 else ""
        losses += f" of {qualifier}{format_duration(flight['longest_loss_seconds'])}"
    yield f"{subject} tracked for {format_duration(flight['found_seconds'])}, with {losses}."
    if stops := events[EventKind.STOPPED]:
        yield f"Tracking was stopped {_format_occurrences(stops)}."


def _describe_following(
    flight: Mapping[str, Any], events: Mapping[EventKind, list[dict[str, Any]]]
) -> Iterator[str]:
    if flight["following_seconds"]:
        yield f"The aircraft followed for {format_duration(flight['following_seconds'])}."
    for kind, verb in (
        (EventKind.FOLLOW_HELD, "held"),
        (EventKind.FOLLOW_REFUSED, "was refused"),
        (EventKind.FOLLOW_ENDED, "ended"),
    ):
        if matches := events[kind]:
            suffix = f": {reason}" if (reason := matches[-1]["reason"]) else ""
            yield f"Following {verb} {_format_occurrences(matches)}{suffix}."


def _format_occurrences(events: list[dict[str, Any]]) -> str:
    last_time = f"at {events[-1]['at']:.1f} s"
    return last_time if len(events) == 1 else f"{len(events):,} times, last {last_time}"


def _format_count(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"
