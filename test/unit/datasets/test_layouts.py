import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders.datasets import (
    GROUND_TRUTH_BOXES,
    GROUND_TRUTH_TEXT,
    build_dataset,
    decode_frame_index,
)
from support.builders.synthetic_clips import format_rows

from drci_ros.core.errors import DrciError
from drci_ros.datasets.layouts import find_clips


def verify_frame_indices(clip, target_index=0):
    """Checks a target's boxes and pixels against its frame indices, and returns those."""
    frame_indices, boxes = (
        clip.targets[target_index].frame_indices.tolist(),
        clip.targets[target_index].boxes,
    )
    assert [
        decode_frame_index(frame) for frame in clip.frame_source.read_frames(frame_indices)
    ] == frame_indices
    assert boxes.tolist() == [list(GROUND_TRUTH_BOXES[frame]) for frame in frame_indices]
    return frame_indices


def format_flags(*set_indices, on=1, off=0, separator="\n"):
    return separator.join(str(on if frame in set_indices else off) for frame in range(12))


def format_mot_rows(*extra_columns, object_id=1):
    return format_rows(
        (frame + 1, object_id, *GROUND_TRUTH_BOXES[frame], *row)
        for frame, row in enumerate(extra_columns)
    )


LAYOUTS = {
    "video": {"a/Flight.MP4": range(12), "a/GroundTruth.TXT": GROUND_TRUTH_TEXT},
    "got10k": {
        "train/list.txt": "a\n",
        "train/a/{:08}.jpg": range(1, 13),
        "train/a/groundtruth.txt": GROUND_TRUTH_TEXT,
        "train/a/absence.label": format_flags(3),
        "train/a/cover.label": format_flags(4, on=0, off=8),
    },
    "lasot": {
        "cat/cat-1/img/{:08}.jpg": range(1, 13),
        "cat/cat-1/groundtruth.txt": GROUND_TRUTH_TEXT,
        "cat/cat-1/full_occlusion.txt": format_flags(3, separator=","),
        "cat/cat-1/out_of_view.txt": format_flags(4, separator=","),
    },
    "trackingnet": {
        "TRAIN_0/frames/a_0/{}.jpg": range(12),
        "TRAIN_0/anno/a_0.txt": GROUND_TRUTH_TEXT,
    },
    "otb": {
        "Human4/img/{:04}.jpg": range(247, 259),
        "Human4/groundtruth_rect.1.txt": "",
        "Human4/groundtruth_rect.2.txt": format_rows(GROUND_TRUTH_BOXES, "\t"),
    },
    "mot": {
        "train/a/img1/{:06}.jpg": range(1, 13),
        "train/a/det/det.txt": "not read",
        "train/a/gt/gt.txt": format_mot_rows(
            *[(1, 1, 1)] * 3, (0, 1, 1), (1, 1, 0.1), *[(1, 1, 0.8)] * 7
        ),
    },
    "mot15": {"a/video.mp4": range(12), "a/gt.txt": format_mot_rows(*[(1, -4.1, 0.2, 0)] * 12)},
    "visdrone": {
        "sequences/a_v/{:07}.jpg": range(1, 13),
        "annotations/a_v.txt": format_mot_rows(
            *[(1, 4, 0, 1)] * 3, (0, 0, 0, 0), (1, 4, 0, 2), *[(1, 4, 1, 0)] * 7
        ),
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_aligns_boxes_with_frames(tmp_path, layout):
    (clip,) = find_clips(build_dataset(tmp_path, LAYOUTS[layout]))
    occluded_indices = (3, 4) if layout in ("got10k", "lasot", "mot", "visdrone") else ()
    assert verify_frame_indices(clip) == [
        frame for frame in range(12) if frame not in occluded_indices
    ]


def test_otb_david_starts_at_frame_300(tmp_path):
    build_dataset(
        tmp_path,
        {"David/img/{:04}.jpg": range(1, 312), "David/groundtruth_rect.txt": GROUND_TRUTH_TEXT},
    )
    (clip,) = find_clips(tmp_path)
    assert clip.frame_source.file_names[clip.targets[0].frame_indices[0]] == "0300.jpg"


def test_file_path_selects_only_that_label_file(tmp_path):
    build_dataset(tmp_path, LAYOUTS["mot"] | {"train/a/corrected.txt": GROUND_TRUTH_TEXT})
    (clip,) = find_clips(tmp_path / "train/a/gt/gt.txt")
    assert clip.frame_source.frame_count == 12
    (clip,) = find_clips(tmp_path / "train/a/corrected.txt")
    assert verify_frame_indices(clip) == list(range(12))


def test_video_with_misnamed_label_file_logs_warning(tmp_path, caplog):
    build_dataset(
        tmp_path, LAYOUTS["video"] | {"b/b.mp4": range(12), "b/ground_truth.txt": GROUND_TRUTH_TEXT}
    )
    assert len(list(find_clips(tmp_path))) == 1
    assert f"{tmp_path / 'b'} has video but no groundtruth.txt" in caplog.text


def test_symlinked_directories_are_read_once(tmp_path):
    build_dataset(tmp_path / "disk", LAYOUTS["video"])
    (tmp_path / "link").symlink_to(tmp_path / "disk")
    (tmp_path / "disk" / "loop").symlink_to(tmp_path)
    assert len(list(find_clips(tmp_path))) == 1


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 11)), min_size=1, unique=True),
    st.sampled_from([",", ", ", ";", "\t", " "]),
    st.sampled_from(["", "\ufeff", "Flight 7\r\n\r\nFrame,ID,X,Y,W,H\r\n"]),
)
def test_mot_rows_are_read_in_any_order_and_delimiter(
    tmp_path_factory, observations, separator, preamble
):
    text = format_rows(
        ((frame + 1, object_id, *GROUND_TRUTH_BOXES[frame]) for object_id, frame in observations),
        separator,
    )
    files = {"{}.png": range(1, 13), "gt.txt": preamble + text.replace("\n", "\r\n\r\n")}
    (clip,) = find_clips(build_dataset(tmp_path_factory.mktemp("tracks"), files))
    object_ids = sorted({object_id for object_id, _ in observations})
    actual = [
        (object_id, frame)
        for target_index, object_id in enumerate(object_ids)
        for frame in verify_frame_indices(clip, target_index)
    ]
    assert actual == sorted(observations)


def create_coco_json(**overrides):
    annotations = [
        {"image_id": 7, "bbox": GROUND_TRUTH_BOXES[0], "segmentation": [[1, 2, 11, 2, 5, 10]]},
        {"image_id": 7, "bbox": GROUND_TRUTH_BOXES[1], "iscrowd": 1},
        {"image_id": 7, "bbox": GROUND_TRUTH_BOXES[0], "segmentation": {"counts": "abc"}}
        | overrides,
    ]
    images = [{"id": 7, "file_name": "0.jpg", "width": 48, "height": 32}]
    return json.dumps({"images": images, "annotations": annotations}, indent=1)


@pytest.mark.parametrize(
    ("labels", "images"),
    [
        ("annotations/instances_train2017.json", "train2017/{}.jpg"),
        ("annotations.json", "images/{}.jpg"),
        ("train/_annotations.coco.json", "train/{}.jpg"),
    ],
)
def test_coco_reads_polygons_and_skips_crowds(tmp_path, labels, images):
    build_dataset(tmp_path, {labels: create_coco_json(), images: range(1)})
    for root in (tmp_path, tmp_path / labels):
        (clip,) = find_clips(root)
        assert [len(target_index.polygons) for target_index in clip.targets] == [1, 0]
        assert verify_frame_indices(clip, 0) == verify_frame_indices(clip, 1) == [0]


def test_coco_accepts_iscrowd_as_string(tmp_path):
    contents = json.loads(create_coco_json())
    for annotation in contents["annotations"]:
        annotation["iscrowd"] = str(annotation.get("iscrowd", 0))
    build_dataset(tmp_path, {"labels.json": json.dumps(contents), "{}.jpg": range(1)})
    (clip,) = find_clips(tmp_path / "labels.json")
    assert len(clip.targets) == 2


FRAME_FILES = {"{}.jpg": range(1, 13)}
FRAME_FILES_WITH_GAP = {"{}.jpg": [number for number in range(1, 13) if number != 6]}
STILL_IMAGE_FILE = {"{}.jpg": range(1)}


@pytest.mark.parametrize(
    ("files", "expected_message"),
    [
        ({"notes.txt": ""}, "no labelled objects"),
        (
            FRAME_FILES | {"groundtruth.txt": "1,2,3,4\n1,1,-20,20"},
            "txt, line 2: a box must have finite",
        ),
        (
            FRAME_FILES | {"groundtruth.txt": "1,2,3,4\n1,1,20,nan"},
            "txt, line 2: a box must have finite",
        ),
        (FRAME_FILES | {"gt.txt": "1,1,inf,2,5,5"}, "gt.txt, line 1: a box must have finite"),
        ({"groundtruth.txt": GROUND_TRUTH_TEXT}, "groundtruth.txt has no readable frames"),
        (
            FRAME_FILES_WITH_GAP | {"groundtruth.txt": "x,y,w,h\n" + GROUND_TRUTH_TEXT},
            "txt, line 7: frame 6 is missing",
        ),
        (
            {"a.mp4": range(9), "groundtruth.txt": GROUND_TRUTH_TEXT},
            "txt, line 10: frame 10 is missing",
        ),
        (
            FRAME_FILES | {"groundtruth.txt": "1,2,3,4"},
            "txt, line 1: the labels end after 1 rows.* 12 fr",
        ),
        (
            FRAME_FILES | {"groundtruth.txt": GROUND_TRUTH_TEXT + "1,2,three,4"},
            "txt, line 13: expected x,y,w,h",
        ),
        (
            FRAME_FILES | {"groundtruth.txt": "500,9,9,9\n" * 12},
            "txt, line 1: .* outside the 48x32",
        ),
        (
            FRAME_FILES | {"groundtruth.txt": GROUND_TRUTH_TEXT, "absence.label": "0\n"},
            "1 flags for 12 boxes",
        ),
        ({"a.mp4": range(1), "b.mp4": range(1), "gt.txt": ""}, "could belong to a.mp4 or b.mp4"),
        (
            FRAME_FILES_WITH_GAP | {"gt.txt": format_mot_rows(*[()] * 8)},
            "gt.txt, line 6: frame 6 is missing",
        ),
        (
            {"{}.jpg": range(2, 13), "gt.txt": format_mot_rows((), ())},
            "gt.txt, line 1: frame 1 is missing",
        ),
        (
            FRAME_FILES | {"gt.txt": "1,1,2,2,5,5\n-1,1,2,2,5,5"},
            "gt.txt, line 2: the frame must be",
        ),
        (FRAME_FILES | {"gt.txt": "1,-2,2,2,5,5"}, "gt.txt, line 1: the id must be"),
        (FRAME_FILES | {"gt.txt": "1,1,2,2,5,5\n1,1,3,3,5,5"}, "gt.txt, line 2: this id already"),
        (FRAME_FILES | {"gt.txt": "1,1,2,2,5,5,1\n2,1,2,2,5,5"}, "gt.txt, line 2: .* in 7 columns"),
        ({"annotations.json": create_coco_json()}, r"json, annotations\[0\]: .*0.jpg is missing"),
        (
            STILL_IMAGE_FILE | {"annotations.json": create_coco_json(bbox=[1, 2])},
            r"json, annotations\[2\]: bbox must",
        ),
        (
            STILL_IMAGE_FILE | {"annotations.json": create_coco_json(bbox=[90, 2, 5, 5])},
            "outside its image",
        ),
        (
            STILL_IMAGE_FILE | {"annotations.json": create_coco_json(image_id=8)},
            "image_id is not in `images`",
        ),
        (STILL_IMAGE_FILE | {"annotations.json": "{\n\n,"}, "json, line 3"),
        (STILL_IMAGE_FILE | {"annotations.json": "[]"}, "not COCO JSON"),
    ],
)
def test_invalid_dataset_error_names_location_and_cause(tmp_path, files, expected_message):
    with pytest.raises(DrciError, match=expected_message):
        list(find_clips(build_dataset(tmp_path, files)))
