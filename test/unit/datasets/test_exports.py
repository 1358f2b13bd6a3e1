"""Every export format of the same boxes gives the same result, in training and in evaluation."""

import json
from itertools import count

import numpy as np
import pytest
from PIL import Image
from support.builders.datasets import (
    GROUND_TRUTH_TEXT,
    build_dataset,
    create_indexed_image,
    decode_frame_index,
)
from support.builders.files import write_video
from support.builders.label_exports import (
    BOXES,
    IMAGE_SIZE,
    create_percent_box,
    format_cvat,
    format_cvat_box,
    format_cvat_track,
    format_label_studio,
    format_mot,
    format_table,
    format_yolo,
    read_boxes_by_frame,
)

from drci_ros.core.errors import DrciError
from drci_ros.datasets.benchmarks import find_benchmark
from drci_ros.datasets.layouts import find_clips
from drci_ros.images.compressed import EXIF_ORIENTATION_TAG

VIDEO = {"a.mp4": range(12)}
KEYFRAMES = [
    create_percent_box(index) | {"frame": index + 1, "enabled": index < 5} for index in (2, 5)
]
VIDEO_EXPORTS = {
    "sidecar": (VIDEO | {"A.TXT": GROUND_TRUTH_TEXT}, range(12)),
    "mot_from_0": (VIDEO | {"gt.txt": format_mot(0)}, range(12)),
    "mot_by_file_name": ({"{:06}.jpg": range(6, 18), "gt.txt": format_mot(6, range(2))}, range(2)),
    "mot_of_images_from_0": (
        {"img1/frame_{:06}.png": range(12), "gt/gt.txt": format_mot(1, range(5))},
        range(5),
    ),
    "mot_by_file_name_from_2": ({"{}.jpg": range(2, 14), "gt.txt": format_mot(2)}, range(12)),
    "cvat_exported_images": (
        {
            "images/frame_{:06}.PNG": range(2, 5),
            "annotations.xml": format_cvat_track(
                *(
                    format_cvat_box(index).replace(f'frame="{index}"', f'frame="{index + 2}"')
                    for index in (0, 2)
                ),
                start=2,
                stop=4,
            ),
        },
        range(3),
    ),
    "label_studio_min": (
        VIDEO
        | {
            "min.json": json.dumps(
                [{"video": "a.mp4", "annotation_id": 1, "box": [{"sequence": KEYFRAMES}]}]
            )
        },
        [2, 3, 4, 5],
    ),
    "corner_header": (
        VIDEO
        | {
            "gt.txt": format_table(
                "ID,Frame,bb_left,bb_top,bb_right,bb_bottom",
                lambda i, x, y, w, h: (7, i + 1, x, y, x + w, y + h),
            )
        },
        range(12),
    ),
    "file_column": (
        {
            "{}.jpg": range(12),
            "groundtruth.csv": format_table("file,x,y,w,h", lambda i, *box: (0, *box), [3]).replace(
                "\n0", "\nC:\\a\\3.JPG"
            ),
        },
        [3],
    ),
    "fractions": (
        VIDEO | {"a.txt": format_table("left,top,w,h", lambda _, *box: box / IMAGE_SIZE)},
        range(12),
    ),
    "track_csv": (
        VIDEO
        | {
            "groundtruth.txt": format_table(
                "frame,x,y,w,h,score,found", lambda i, *box: (i, *box, 1, int(i != 4)), range(3, 7)
            )
        },
        [3, 5, 6],
    ),
    "cvat_keyframes": (
        VIDEO
        | {
            "annotations.xml": format_cvat_track(
                format_cvat_box(1),
                format_cvat_box(4, 'outside="1"'),
                format_cvat_box(8),
                format_cvat_box(11),
            )
        },
        [1, 2, 3, 8, 9, 10, 11],
    ),
    "cvat_step": (
        VIDEO
        | {
            "a.xml": format_cvat_track(
                format_cvat_box(3), format_cvat_box(9), start=3, stop=9, step=2
            )
        },
        [3, 5, 7, 9],
    ),
    "label_studio": (
        VIDEO
        | {
            "project.json": format_label_studio("a.mp4", {"framesCount": 12, "sequence": KEYFRAMES})
        },
        [2, 3, 4, 5],
    ),
    "sidecar_with_thumbnail": (VIDEO | {"a.txt": GROUND_TRUTH_TEXT, "{}a.jpg": [""]}, range(12)),
    "mot_of_cvat_task_from_frame_2": (
        {
            "img1/frame_{:06}.PNG": range(2, 14),
            "gt/gt.txt": format_mot(1, range(1, 5)),
            "gt/labels.txt": "car",
        },
        range(1, 5),
    ),
    "cvat_deleted_frame": (
        VIDEO
        | {
            "a.xml": format_cvat_track(
                *(format_cvat_box(i, f'keyframe="{int(i == 8)}"') for i in (8, 9, 11))
            )
        },
        [8, 9, 11],
    ),
    "cvat_shape_before_last_frame": (
        VIDEO | {"a.xml": format_cvat_track(format_cvat_box(10))},
        [10],
    ),
    "cvat_exported_images_without_last_frames": (
        {
            "images/frame_{:06}.PNG": range(4),
            "a.xml": format_cvat_track(format_cvat_box(1), format_cvat_box(3)),
        },
        [1, 2, 3],
    ),
    "coco_video": (
        VIDEO
        | {
            "annotations/instances_default.json": json.dumps(
                {
                    "images": [{"id": i + 1, "file_name": f"frame_{i:06}.png"} for i in range(12)],
                    "annotations": [
                        {"image_id": i + 1, "bbox": BOXES[i], "attributes": {"track_id": 0}}
                        for i in (4, 5)
                    ],
                }
            )
        },
        [4, 5],
    ),
    "ultralytics_tracker_output": (
        VIDEO | {f"labels/a_{index + 1}.txt": format_yolo(index, " 0.91 1") for index in (4, 5)},
        [4, 5],
    ),
    "label_studio_renamed_upload": (
        {
            "b.mp4": range(2),
            "videos/my flight (1).mp4": range(12),
            "project.json": format_label_studio("my_flight_1.mp4", {"sequence": KEYFRAMES}),
        },
        [2, 3, 4, 5],
    ),
    "yolo_with_frame_step": (
        VIDEO | {f"obj_train_data/frame_{i:06}.txt": format_yolo(i, " 3") for i in (2, 5, 8)},
        [2, 5, 8],
    ),
    "yolo_tracks": (
        VIDEO
        | {f"labels/train/frame_{index:06}.txt": format_yolo(index, " 3") for index in (4, 5)},
        [4, 5],
    ),
}


@pytest.mark.parametrize("name", VIDEO_EXPORTS)
def test_video_export_gives_same_boxes(tmp_path, name):
    files, indices = VIDEO_EXPORTS[name]
    expected = {index: BOXES[index] for index in indices}
    assert read_boxes_by_frame(build_dataset(tmp_path, files)) == expected
    (sequence,) = find_benchmark(tmp_path).sequences
    frame_indices = count(sequence.first_frame_index, sequence.frame_step)
    rows = list(zip(frame_indices, sequence.ground_truth.round(3).tolist(), strict=False))
    assert "step" not in name or [index for index, _ in rows] == indices
    frames = sequence.read_frames(range(len(rows)))
    assert list(map(decode_frame_index, frames)) == [index for index, _ in rows]
    assert {index: tuple(row) for index, row in rows if not np.isnan(row[0])} == expected


def test_label_studio_frames_are_converted_from_project_frame_rate(tmp_path):
    frame_rate = next(
        find_clips(build_dataset(tmp_path / "a", VIDEO_EXPORTS["sidecar"][0]))
    ).frame_source.frame_rate
    sequence = [
        create_percent_box(index) | {"frame": index // 2 + 1, "enabled": index < 8}
        for index in (4, 8)
    ]
    text = format_label_studio(
        "a.mp4", {"framesCount": 6, "duration": 12 / frame_rate, "sequence": sequence}
    )
    root = build_dataset(tmp_path / "b", VIDEO | {"a.json": text})
    assert read_boxes_by_frame(root) == {index: BOXES[index] for index in range(4, 9)}


@pytest.mark.parametrize("has_time", [True, False])
def test_label_studio_keyframe_is_frame_that_player_showed(tmp_path, has_time):
    """At 24 Hz, frame 4 starts at 0.125 s, when a 30 Hz video still shows the index 3."""
    write_video(tmp_path / "a.mp4", list(map(create_indexed_image, range(15))))
    sequence = [
        create_percent_box(index)
        | {"frame": number, "enabled": False, "time": has_time * number / 24}
        for number, index in ((4, 3), (8, 8))
    ]
    value = {"framesCount": 12, "duration": 0.5, "sequence": sequence}
    build_dataset(tmp_path, {"a.json": format_label_studio("a.mp4", value)})
    assert read_boxes_by_frame(tmp_path) == {3: BOXES[3], 8: BOXES[8]}


def test_mot_boxes_without_id_are_separate_objects(tmp_path):
    text = "1,-1,1,2,3,4,1,1,1\n1,-1,5,6,7,8,1,1,1\n2,1,1,2,3,4,1,1,1\n3,1,1,2,3,4,1,1,1"
    (clip,) = find_clips(build_dataset(tmp_path, VIDEO | {"gt/gt.txt": text}))
    assert [target.frame_indices.tolist() for target in clip.targets] == [[1, 2], [0], [0]]


@pytest.mark.parametrize("has_videos", [True, False])
def test_cvat_project_numbers_frames_consecutively_in_each_subset(tmp_path, has_videos):
    # Name -> subset, frame offset.
    tasks = {"a": ("train", 0), "b": ("train", 12), "c": ("test", 0)}
    meta = tracks = ""
    for name, (subset, offset) in tasks.items():
        meta += (
            f"<task><id>{name}</id><size>12</size><subset>{subset}</subset><start_frame>0"
            f"</start_frame><stop_frame>11</stop_frame><source>{name}.mp4</source></task>"
        )
        boxes = (
            format_cvat_box(i).replace(f'frame="{i}"', f'frame="{i + offset}"') for i in (9, 11)
        )
        tracks += f'<track id="0" task_id="{name}">{"".join(boxes)}</track>'
        images = {f"images/{subset}/frame_{{:06}}.PNG": range(offset, offset + 12)}
        build_dataset(tmp_path, {f"{name}.mp4": range(12)} if has_videos else images)
    text = (
        f"<annotations><meta><project><tasks>{meta}</tasks></project></meta>{tracks}</annotations>"
    )
    clips = list(find_clips(build_dataset(tmp_path, {"annotations.xml": text})))
    assert len({clip.frame_source.path for clip in clips}) == 3
    for clip in clips:
        (target,) = clip.targets
        assert target.boxes.tolist() == [list(BOXES[index]) for index in (9, 10, 11)]
        frames = clip.frame_source.read_frames(target.frame_indices.tolist())
        assert list(map(decode_frame_index, frames)) == [9, 10, 11]
    assert len(find_benchmark(tmp_path).sequences) == 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_boxes_and_pixels_have_same_exif_orientation(tmp_path, suffix, orientation):
    exif = Image.Exif()
    exif[EXIF_ORIENTATION_TAG] = orientation
    for name in ("yolo", "coco"):
        (tmp_path / name).mkdir()
        Image.new("RGB", (48, 32)).save(tmp_path / name / f"0.{suffix}", exif=exif.tobytes())
    coco_text = json.dumps(QUOTED_COCO).replace("jpg", suffix)
    build_dataset(tmp_path, {"yolo/0.txt": "0 0.5 0.5 1 1", "coco/a.json": coco_text})
    coco_clip, yolo_clip = find_clips(tmp_path)
    (frame,) = yolo_clip.frame_source.read_frames([0])
    assert yolo_clip.targets[0].boxes.tolist() == [[0, 0, *frame.size]]
    assert suffix != "jpg" or frame.size == ((32, 48) if orientation == 6 else (48, 32))
    # These labels state the stored size, so their tool ignored the orientation.
    (frame,) = coco_clip.frame_source.read_frames([0])
    assert frame.size == (48, 32)


CORNERS = " ".join(map(str, (np.array([1, 2, 11, 2, 11, 10, 1, 10]) / ([48, 32] * 4))))
QUOTED_COCO = {
    "images": [{"id": 1, "file_name": "images/0.jpg", "width": "48", "height": "32"}],
    "annotations": [{"image_id": "1", "bbox": ["1", "2", "10", "8"]}],
}
ROBOFLOW = {"data.yaml": "train: ../train/images", "train/images/{}.jpg": range(1)}
STILL_EXPORTS = {
    "ultralytics": {"images/train/{}.jpg": range(1), "labels/train/0.txt": format_yolo(0)},
    "darknet": {"obj_train_data/{}.png": range(1), "obj_train_data/0.txt": format_yolo(0, " 0.9")},
    "oriented_box": ROBOFLOW | {"train/labels/0.txt": f"0 {CORNERS}"},
    "pose": ROBOFLOW
    | {
        "data.yaml": "train: train\nkpt_shape: [2, 2]",
        "train/labels/0.txt": format_yolo(0, " 0.9" * 4),
    },
    "pose_without_yaml": {
        "images/{}.jpg": range(1),
        "labels/0.txt": format_yolo(0, " 0.0 0.0 0" * 2),
    },
    "notebook_path": ROBOFLOW
    | {
        "data.yaml": "path: C:/x\ntrain: /content/a-1/Train/Images",
        "train/labels/0.txt": format_yolo(0),
    },
    "image_list": ROBOFLOW
    | {"data.yaml": "train: [train/images/0.jpg]", "train/labels/0.txt": format_yolo(0)},
    "label_studio_yolo_without_images": {
        "images/{}.jpg": range(1),
        "labels/0a1b2c3d__4e5f6a7b-0.txt": format_yolo(0),
    },
    "cvat_yolo_without_images": {"images/{}.jpg": range(1), "obj_train_data/0.txt": format_yolo(0)},
    "coco_with_annotation_id": {
        "images/{}.jpg": range(1),
        "annotations.json": json.dumps(QUOTED_COCO).replace('"bbox"', '"annotation_id": 1, "bbox"'),
    },
    "label_studio_region_with_attribute": {
        "{}.jpg": range(1),
        "a.json": format_label_studio(
            "0.jpg", *(create_percent_box(0) | {key: ["a"]} for key in ("labels", "choices"))
        ),
    },
    "label_studio_polygon": {
        "{}.jpg": range(1),
        "a.json": format_label_studio(
            "0.jpg", {"points": (np.array([[1, 2], [11, 2], [1, 10]]) / [0.48, 0.32]).tolist()}
        ),
    },
    "label_studio_ellipse": {
        "{}.jpg": range(1),
        "a.json": format_label_studio(
            "0.jpg",
            {
                "x": 6 / 0.48,
                "y": 6 / 0.32,
                "radiusX": 4 / 0.48,
                "radiusY": 5 / 0.32,
                "rotation": 90,
            },
        ),
    },
    "label_studio_min_with_two_annotations": {
        "{}.jpg": range(1),
        "a.json": json.dumps(
            [
                {"id": 1, "annotation_id": i, "image": "0.jpg", "box": [create_percent_box(i)]}
                for i in (1, 0)
            ]
        ),
    },
    "coco": {"images/{}.jpg": range(1), "result.json": json.dumps(QUOTED_COCO)},
    "cvat_rotated": {
        "images/{}.jpg": range(1),
        "annotations.xml": format_cvat(
            '<image name="0.jpg"><box xtl="2" ytl="1" xbr="10" ybr="11" rotation="90"/></image>'
        ),
    },
    "label_studio_rotated": {
        "{}.jpg": range(1),
        "a.json": format_label_studio(
            "0.jpg",
            {"x": 1100 / 48, "y": 200 / 32, "width": 800 / 48, "height": 1000 / 32, "rotation": 90},
        ),
    },
}


@pytest.mark.parametrize("name", STILL_EXPORTS)
def test_still_export_gives_same_box(tmp_path, name):
    build_dataset(tmp_path, STILL_EXPORTS[name])
    for root in (tmp_path, *tmp_path.glob("data.yaml")):
        assert read_boxes_by_frame(root) == {0: BOXES[0]}


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        (VIDEO | {"a.txt": "0.1,0.1,0.2,0.2\n" * 12}, "fractions of the image"),
        (VIDEO | {"a.txt": "frame,x,y,w,h\n5,1,2,3,4"}, "from 0 or from 1"),
        ({"{}.jpg": range(3, 15), "gt.txt": "5,1,1,2,3,4"}, "could be the image with that number"),
        (VIDEO | {"a.xml": format_cvat_track(format_cvat_box(0), width=96)}, "for 96x32 frames"),
        (VIDEO | {"a.xml": format_cvat_track(format_cvat_box(0), stop=20)}, "has 12 frames"),
        (VIDEO | {"a.xml": format_cvat_track(format_cvat_box(1), step=2)}, "does not fit"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY b "c">]><annotations>&b;</annotations>'}, "DOCTYPE"),
        ({"a.xml": "<annotations>" * 99}, "nested more than 32"),
        ({"{}.jpg": range(1), "0.txt": "0 20 20 10 10"}, "0.txt, line 1: .* in fractions"),
        (
            {"images/{}.jpg": range(1), "a.json": json.dumps(QUOTED_COCO).replace("48", "96")},
            "is 48x32, but its labels are for 96x32",
        ),
        (
            {"images/{}.jpg": range(1)}
            | {f"labels/{prefix}-0.txt": format_yolo(0) for prefix in ("0a1b2c3d", "4e5f6a7b")},
            "0.jpg could be 0a1b2c3d-0 or 4e5f6a7b-0",
        ),
        (
            {
                "{}.jpg": range(12),
                "a.xml": format_cvat_track(format_cvat_box(0)).replace(
                    "<task>", "<task><mode>annotation</mode>"
                ),
            },
            "as text or by number",
        ),
        (
            {
                "{}.jpg": range(2),
                "a.json": format_label_studio("0.jpg", create_percent_box(0)).replace(
                    '"media"', '"other": "1.jpg", "media"'
                ),
            },
            "could belong to any of other, media",
        ),
        (VIDEO | {"labels/frame_0003.txt": format_yolo(0)}, "from 0 or from 1"),
        ({"labels/frame_000001.txt": format_yolo(0)}, "neither their images nor one video"),
    ],
)
def test_ambiguous_or_mismatched_export_is_refused(tmp_path, files, expected_message):
    with pytest.raises(DrciError, match=expected_message):
        list(find_clips(build_dataset(tmp_path, files)))
