"""Describes the nodes' states in the operator's words."""

from typing import NamedTuple

from drci_ros.console.live.backend import NodeDiagnostics
from drci_ros.console.live.explanations import explain_fault
from drci_ros.control.follow_state_machine import FollowState
from drci_ros.pipeline.state import StatusReason, TrackerStatus, TrackingState

DIAGNOSTICS_TIMEOUT_SECONDS = 3.0
LINK_NODE_TYPES = ("mavlink", "mavros")


class Card(NamedTuple):
    """`level` is `neutral`, `good`, `warning` or `danger`."""

    state: str
    level: str
    detail: str = ""


SELECTION_HINT = "Drag a box around the target, or click it."
TRACKER_CARDS = {
    StatusReason.NO_IMAGES: Card("No images", "danger", "The camera sends no images."),
    StatusReason.SELECTION_PENDING: Card(
        "Starting", "neutral", "The selection is waiting for its image."
    ),
    StatusReason.NO_TARGET: Card("No target", "neutral", SELECTION_HINT),
    StatusReason.STOPPED: Card("Stopped", "neutral", SELECTION_HINT),
    StatusReason.FROZEN_FEED: Card("Video frozen", "danger", "The camera repeats one image."),
    StatusReason.TARGET_LOST: Card(
        "Lost", "warning", "Searching for the target. Select it again if you can see it."
    ),
    StatusReason.TARGET_FOUND: Card("Tracking", "good", "The target is in view."),
}
SILENT_CARD = Card("No data", "danger", "Its process has stopped or stalled.")
ENABLED_FOLLOW_CARDS = {
    FollowState.READY.value: Card("Ready", "warning", "Waiting for the pilot."),
    FollowState.FOLLOWING.value: Card("Following", "good", "The aircraft follows the target."),
    FollowState.HOLDING.value: Card("Holding", "warning", "The aircraft holds its position."),
}


class StatusBoard:
    """The latest status of each node. `now` is in monotonic seconds."""

    def __init__(self) -> None:
        self.tracker_status = TrackerStatus(TrackingState.IDLE, StatusReason.NO_IMAGES, 0)
        self._diagnostics: dict[str, NodeDiagnostics] = {}
        self._received_times: dict[str, float] = {}

    @property
    def is_following_enabled(self) -> bool:
        """The last known state, also if the follow node no longer responds."""
        follow = self._diagnostics.get("follow")
        return bool(follow and follow.values.get("state") in ENABLED_FOLLOW_CARDS)

    def add_diagnostics(self, diagnostics: NodeDiagnostics, now: float) -> None:
        self._diagnostics[diagnostics.node_type] = diagnostics
        self._received_times[diagnostics.node_type] = now

    def build_cards(self, has_images: bool, now: float) -> dict[str, Card]:
        """Returns a card for the tracker, and for each other node that has been running."""
        reason = self.tracker_status.reason if has_images else StatusReason.NO_IMAGES
        cards = {"tracker": TRACKER_CARDS[reason]}
        for name, node_type, describe_node in (
            ("follow", "follow", _describe_follow),
            ("gimbal", "gimbal", _describe_gimbal),
            ("target", "locator", self._describe_target),
            *(("link", node_type, _describe_link) for node_type in LINK_NODE_TYPES),
        ):
            if node_type in self._diagnostics:
                diagnostics = self._get_fresh_diagnostics(node_type, now)
                # Of two link nodes, a fault in either is shown.
                if name not in cards or cards[name].level == "good":
                    cards[name] = describe_node(diagnostics) if diagnostics else SILENT_CARD
        return cards

    def explain_missing_images(self, now: float) -> str:
        for node_type in ("camera", "tracker"):
            diagnostics = self._get_fresh_diagnostics(node_type, now)
            if diagnostics and diagnostics.is_error:
                return explain_fault("", diagnostics.summary)
        return TRACKER_CARDS[StatusReason.NO_IMAGES].detail

    def _get_fresh_diagnostics(self, node_type: str, now: float) -> NodeDiagnostics | None:
        age_seconds = now - self._received_times.get(node_type, now)
        is_fresh = age_seconds < DIAGNOSTICS_TIMEOUT_SECONDS
        return self._diagnostics.get(node_type) if is_fresh else None

    def _describe_target(self, locator: NodeDiagnostics) -> Card:
        values = locator.values
        if self.tracker_status.state is not TrackingState.TRACKING:
            return Card("Unknown", "neutral")
        if "distance" not in values:
            return Card("Unknown", "neutral", _explain_summary(locator))
        if "latitude" in values:
            position = "{latitude}, {longitude}".format_map(values)
        else:
            position = "{east} m east, {north} m north".format_map(values)
        detail = "{}\nWithin {position_error} m. Speed {speed} m/s.".format(position, **values)
        return Card(f"{values['distance']} m away", "neutral", detail)


def _describe_follow(follow: NodeDiagnostics) -> Card:
    values = follow.values
    state = values.get("state", "")
    reason_code = values.get("reason_code", "")
    reason = explain_fault(reason_code, follow.summary.partition(": ")[2])
    if card := ENABLED_FOLLOW_CARDS.get(state):
        level = card.level if follow.is_ok else "warning"
        return Card(card.state, level, f"{card.detail} {reason}".strip())
    lines = [] if reason_code == "not_enabled" else [f"Ended: {reason}"]
    if (inhibit_reason := values.get("hindrance", "none")) == "none":
        lines.append("The pilot can enable following.")
    else:
        explanation = explain_fault(values.get("hindrance_code", ""), inhibit_reason)
        lines.append(f"Cannot start: {explanation}")
    if state == FollowState.PARKED.value:
        return Card("Parked", "warning", "\n".join(["The aircraft holds its position.", *lines]))
    return Card("Off", "neutral", "\n".join(lines))


def _describe_gimbal(gimbal: NodeDiagnostics) -> Card:
    if not gimbal.is_ok:
        return Card("Warning", "warning", _explain_summary(gimbal))
    if gimbal.values.get("reason_code"):
        return Card("Idle", "neutral", _explain_summary(gimbal))
    return Card("Steering", "good", "It keeps the target centred.")


def _describe_link(link: NodeDiagnostics) -> Card:
    if link.is_ok:
        return Card("Connected", "good")
    state, level = ("Fault", "danger") if link.is_error else ("Warning", "warning")
    return Card(state, level, explain_fault("", link.summary))


def _explain_summary(diagnostics: NodeDiagnostics) -> str:
    return explain_fault(diagnostics.values.get("reason_code", ""), diagnostics.summary)
