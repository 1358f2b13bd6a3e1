"""The layout-independent form of training data: a frame source and its labelled objects."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from drci_ros.core.arrays import FloatArray, IntegerArray
from drci_ros.images.video import FrameSource, ImageFile


@dataclass(frozen=True, slots=True)
class LabelledObject:
    """One object, with a row for each frame in which it is visible.

    Attributes:
        frame_indices: Ascending and 0-based.
        boxes: Rows of x, y, w, h.
        line_numbers: Each box's line in the label file, or its annotation's index in JSON.
        polygons: The segmentation in a still image. Each polygon has rows of x, y.
        name: The id that the label file gives it, if any.
    """

    frame_indices: IntegerArray
    boxes: FloatArray
    line_numbers: IntegerArray
    polygons: tuple[FloatArray, ...] = ()
    name: str = ""

    def select_rows(self, selection: IntegerArray) -> "LabelledObject":
        """Returns a copy with the rows in `selection`, a boolean mask or an index array."""
        return replace(
            self,
            frame_indices=self.frame_indices[selection],
            boxes=self.boxes[selection],
            line_numbers=self.line_numbers[selection],
        )


class Tracks(NamedTuple):
    """What a label file says about a sequence of frames. The attributes are those of `Clip`."""

    targets: list[LabelledObject]
    format_name: str
    skipped_counts: Counter[str]
    labelled_frames: range | None = None

    def create_clip(self, frame_source: FrameSource | ImageFile, label_path: Path) -> "Clip":
        skipped_counts = tuple((+self.skipped_counts).items())
        clip = Clip(
            frame_source, label_path, (), self.format_name, skipped_counts, self.labelled_frames
        )
        return clip.replace_targets(self.targets)


@dataclass(frozen=True, slots=True)
class Clip:
    """A labelled video, image directory or still image. Pixels are read on demand.

    Attributes:
        skipped_counts: Each reason for which labels were ignored, and their number.
        labelled_frames: The frames that the labelling tool showed, if the file states them.
    """

    frame_source: FrameSource | ImageFile
    label_path: Path
    targets: tuple[LabelledObject, ...]
    format_name: str = ""
    skipped_counts: tuple[tuple[str, int], ...] = ()
    labelled_frames: range | None = None

    @property
    def box_count(self) -> int:
        return sum(len(target.boxes) for target in self.targets)

    @property
    def longest_target(self) -> LabelledObject:
        """The target with the most labelled frames."""
        return max(self.targets, key=lambda target: len(target.frame_indices))

    def format_label_location(self, target: LabelledObject, row: int) -> str:
        """Returns the file and line of a box, for error messages."""
        template = "annotations[{}]" if self.label_path.suffix.lower() == ".json" else "line {}"
        return f"{self.label_path}, {template.format(target.line_numbers[row])}"

    def replace_targets(self, targets: list[LabelledObject]) -> "Clip":
        """Returns a copy with those `targets` that have at least one box."""
        visible_targets = tuple(target for target in targets if len(target.frame_indices))
        return replace(self, targets=visible_targets)


def is_in_image(boxes: FloatArray, size: tuple[float, float]) -> IntegerArray:
    """Returns a mask of the `boxes` that intersect an image of `size`."""
    mask: IntegerArray = np.all((boxes[:, :2] < size) & (boxes[:, :2] + boxes[:, 2:] > 0), axis=1)
    return mask


def create_still_object(
    box: FloatArray, line_number: int, polygons: tuple[FloatArray, ...] = (), frame_index: int = 0
) -> LabelledObject:
    """Returns an object that is labelled in one frame only."""
    boxes, line_numbers = np.array([box], np.float32), np.array([line_number], np.int32)
    return LabelledObject(np.array([frame_index], np.int32), boxes, line_numbers, polygons)
