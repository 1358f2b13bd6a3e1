"""Renders the page of `drci inspect`: the detected formats, skipped labels and sample images."""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from drci_ros.core.boxes import Box
from drci_ros.core.errors import ImageError
from drci_ros.datasets.clips import Clip
from drci_ros.datasets.label_origin import is_model_labelled
from drci_ros.evaluation.inspection import Inspection
from drci_ros.evaluation.report.rendering import render_template
from drci_ros.evaluation.report.thumbnails import JPEG_QUALITY
from drci_ros.images.frame import Frame, scale_size
from drci_ros.images.video import ImageFile
from drci_ros.tracking.drawing import draw_box

MAX_VIDEO_COUNT = 24
FRAMES_PER_VIDEO = 4
MAX_STILL_COUNT = 48
MAX_LIST_LENGTH = 200
IMAGE_SIDE_PIXELS = 480
# BGR. A target keeps its colour in all frames.
TARGET_COLOURS = ((0, 255, 0), (0, 200, 255), (255, 0, 255), (255, 255, 0), (60, 60, 255))

ItemT = TypeVar("ItemT")


class _Sample(NamedTuple):
    caption: str
    data_url: str


def render_inspection_page(inspection: Inspection) -> str:
    """Appends to `inspection.errors` if a sampled frame is unreadable."""
    videos: list[Clip] = []
    stills_by_format: dict[str, list[Clip]] = defaultdict(list)
    for clip in filter(lambda clip: clip.targets, inspection.clips):
        is_still = isinstance(clip.frame_source, ImageFile)
        (stills_by_format[clip.format_name] if is_still else videos).append(clip)
    video_sections = [
        (clip, is_model_labelled(clip.label_path), list(_render_samples(inspection, clip)))
        for clip in _select_evenly(videos, MAX_VIDEO_COUNT)
    ]
    still_sections = {
        name: [
            sample
            for clip in _select_evenly(clips, MAX_STILL_COUNT)
            for sample in _render_samples(inspection, clip)
        ]
        for name, clips in stills_by_format.items()
    }
    return render_template(
        __package__,
        "inspection.html",
        inspection=inspection,
        video_count=len(videos),
        video_sections=video_sections,
        still_sections=still_sections,
        clips_with_skips=[clip for clip in inspection.clips if clip.skipped_counts],
        max_list_length=MAX_LIST_LENGTH,
    )


def _select_evenly(items: Sequence[ItemT], max_count: int) -> list[ItemT]:
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def _render_samples(inspection: Inspection, clip: Clip) -> Iterator[_Sample]:
    labelled_indices = np.unique(np.concatenate([each.frame_indices for each in clip.targets]))
    indices = _select_evenly(labelled_indices.tolist(), FRAMES_PER_VIDEO)
    is_still, path = isinstance(clip.frame_source, ImageFile), clip.frame_source.path
    try:
        for index, frame in zip(indices, clip.frame_source.read_frames(indices), strict=True):
            caption = inspection.format_path(path) if is_still else f"Frame {index}"
            yield _Sample(caption, _render_frame(clip, index, frame))
    except ImageError as error:
        inspection.errors.append(str(error))


def _render_frame(clip: Clip, frame_index: int, frame: Frame) -> str:
    size = scale_size(frame.size, IMAGE_SIDE_PIXELS / max(frame.size))
    image = frame.to_bgr(size).copy()
    for number, target in enumerate(clip.targets):
        for box in target.boxes[target.frame_indices == frame_index]:
            scaled_box = Box(*box.tolist()).scale_to_resolution(frame.size, size)
            draw_box(image, scaled_box, TARGET_COLOURS[number % len(TARGET_COLOURS)], 2)
    data = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])[1]
    return f"data:image/jpeg;base64,{b64encode(data.tobytes()).decode()}"
