"""The one tracking loop of `--box`, `--selections` and the page."""

from collections.abc import Generator, Sequence
from contextlib import closing
from typing import NamedTuple

from drci_ros.console.file.selections import Marker, Selection
from drci_ros.core.boxes import Box, Point
from drci_ros.core.errors import ImageError
from drci_ros.core.prefetch import prefetch_items
from drci_ros.images.frame import Frame
from drci_ros.images.seekable_source import SeekableSource
from drci_ros.images.video_file import WarningCallback
from drci_ros.tracking.result import Result
from drci_ros.tracking.tracker import Tracker


class TrackedFrame(NamedTuple):
    """`result` is Marker.END outside a track, which includes the frames before the first one."""

    frame_index: int
    time_seconds: float
    frame: Frame
    result: Result | Marker


def track_frames(
    source: SeekableSource,
    frame_range: range,
    selections: Sequence[Selection],
    tracker: Tracker,
    warn: WarningCallback = lambda _: None,
) -> Generator[TrackedFrame, None, None]:
    """Yields the decodable frames of `frame_range`. Raises DrciError.

    A result depends only on the last selection at or before its frame, even if that selection
    precedes `frame_range`. `selections` must be in frame order.
    """
    pending = [selection for selection in selections if selection.frame_index > frame_range.start]
    earlier = selections[: len(selections) - len(pending)]
    pending = [*earlier[-1:], *pending][::-1]
    has_earlier_target = earlier and earlier[-1].has_target
    first_index = earlier[-1].frame_index if has_earlier_target else frame_range.start
    result: Result | Marker = Marker.END
    indexed_frames = source.read_range(range(first_index, frame_range.stop), warn)
    with closing(prefetch_items(indexed_frames)) as frames:
        for frame_index, time_seconds, frame in frames:
            target = None
            while pending and pending[-1].frame_index <= frame_index:
                selected_index, target = pending.pop()
                if selected_index < frame_index and not isinstance(target, Marker):
                    raise ImageError(
                        f"frame {selected_index} of {source.frame_source.path} cannot be decoded; "
                        f"select the target in frame {frame_index}"
                    )
            if isinstance(target, Box):
                result = tracker.init(frame, target, time_seconds)
            elif isinstance(target, Point):
                result = tracker.init_point(frame, target, time_seconds)
            elif target:
                result = target
            elif isinstance(result, Result):
                result = tracker.update(frame, time_seconds)
            if frame_index >= frame_range.start:
                yield TrackedFrame(frame_index, time_seconds, frame, result)
