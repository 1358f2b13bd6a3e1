"""Formats the boxes of `datasets.GROUND_TRUTH_BOXES` as labelling tools export them."""

import json

import numpy as np
from support.builders.datasets import GROUND_TRUTH_BOXES
from support.builders.synthetic_clips import format_rows

from drci_ros.datasets.layouts import find_clips

BOXES = dict(enumerate(GROUND_TRUTH_BOXES))
IMAGE_SIZE = np.array([48, 32] * 2)


def format_table(header, create_row, indices=range(12)):
    return f"{header}\n" + format_rows(create_row(index, *BOXES[index]) for index in indices)


def format_mot(first_number, indices=range(12)):
    return format_table("", lambda index, *box: (index + first_number, 1, *box, 1, 1, 1), indices)


def format_cvat_box(index, attributes=""):
    x, y, w, h = BOXES[index]
    return f'<box frame="{index}" xtl="{x}" ytl="{y}" xbr="{x + w}" ybr="{y + h}" {attributes}/>'


def format_cvat(body, start=0, stop=11, step=1, width=48):
    return (
        f"<annotations><meta><task><start_frame>{start}</start_frame><stop_frame>{stop}"
        f"</stop_frame><frame_filter>step={step}</frame_filter><original_size><width>{width}"
        f"</width><height>32</height></original_size></task></meta>{body}</annotations>"
    )


def format_cvat_track(*boxes, **meta):
    return format_cvat(f'<track id="0">{"".join(boxes)}</track>', **meta)


def create_percent_box(index):
    return dict(zip(("x", "y", "width", "height"), BOXES[index] / IMAGE_SIZE * 100, strict=True))


def format_label_studio(name, *values):
    annotations = [{"result": [{"from_name": "box", "value": value} for value in values]}]
    return json.dumps(
        [{"data": {"media": f"/data/upload/1/0a1b2c3d-{name}"}, "annotations": annotations}]
    )


def format_yolo(index, suffix=""):
    x, y, w, h = BOXES[index] / IMAGE_SIZE
    return f"0 {x + w / 2} {y + h / 2} {w} {h}{suffix}\n"


def read_boxes_by_frame(root):
    (clip,) = find_clips(root)
    (target,) = clip.targets
    return dict(
        zip(target.frame_indices.tolist(), map(tuple, target.boxes.round(3).tolist()), strict=True)
    )
