"""Everything that the live console can read and do. It has no operation that enables flight."""

from collections.abc import Callable, Sequence
from heapq import nlargest
from operator import attrgetter
from typing import NamedTuple, Protocol

from drci_ros.core.boxes import TargetSelection
from drci_ros.core.candidates import DetectorCandidate
from drci_ros.pipeline.frame_history import StampedFrame
from drci_ros.pipeline.pipeline import ShownImage, TrackingPipeline, TrackingReport
from drci_ros.pipeline.selection_result import SelectionResult
from drci_ros.pipeline.state import TrackerStatus

MAX_SHOWN_CANDIDATE_COUNT = 50


class FrameUpdate(NamedTuple):
    """A tracked frame.

    Attributes:
        oldest_frame: The next frame to leave the frame history.
        candidate_frames: From the frame in which `candidates` were detected to the report's frame.
    """

    report: TrackingReport
    oldest_frame: StampedFrame
    candidates: Sequence[DetectorCandidate] = ()
    candidate_frames: Sequence[StampedFrame] = ()

    @classmethod
    def from_pipeline(cls, pipeline: TrackingPipeline, report: TrackingReport) -> "FrameUpdate":
        """`report` must be for the newest frame of `pipeline`."""
        candidates = nlargest(
            MAX_SHOWN_CANDIDATE_COUNT, pipeline.get_candidates(), key=attrgetter("score")
        )
        candidate_frames = pipeline.find_candidate_frames() if candidates else []
        return cls(report, pipeline.history.frames[0], candidates, candidate_frames)


class NodeDiagnostics(NamedTuple):
    """A node's status on /diagnostics. `node_type` is `follow` for `drci_follow`."""

    node_type: str
    is_ok: bool
    is_error: bool
    summary: str
    values: dict[str, str]


Update = FrameUpdate | TrackerStatus | NodeDiagnostics


class TrackerBackend(Protocol):
    """Its methods are called on the console's thread."""

    def start_updates(self, on_update: Callable[[Update], object]) -> None:
        """Calls `on_update` from any thread: with the current status and frame, and each change."""

    def stop_updates(self) -> None: ...

    async def select_target(self, selection: TargetSelection, shown: ShownImage) -> SelectionResult:
        """`shown` has at least one frame."""

    async def stop_tracking(self) -> None: ...

    async def stop_following(self) -> bool:
        """Returns whether the follow node has confirmed it."""
