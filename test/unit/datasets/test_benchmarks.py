import json
from importlib.resources import files

import numpy as np
import pytest
from support.builders.datasets import (
    GROUND_TRUTH_BOXES,
    GROUND_TRUTH_TEXT,
    build_dataset,
    decode_frame_index,
)

from drci_ros.core.errors import LabelError
from drci_ros.datasets.benchmarks import find_benchmark
from drci_ros.datasets.uav123 import SUBSEQUENCES

FILE_NUMBERS = range(1, 13)


def format_one_hot_flags(set_index, flag_count):
    return ",".join(str(int(index == set_index)) for index in range(flag_count))


def create_otb_layout(directory):
    return {
        f"{directory}/img/{{:04}}.jpg": FILE_NUMBERS,
        f"{directory}/groundtruth_rect.txt": GROUND_TRUTH_TEXT,
    }


UAV123_LAYOUT = {
    "data_seq/UAV123/bike1/{:06}.jpg": FILE_NUMBERS,
    "anno/UAV123/bike1.txt": GROUND_TRUTH_TEXT,
    "anno/UAV123/att/bike1.txt": format_one_hot_flags(1, 12),
    "anno/UAV20L/bike1.txt": GROUND_TRUTH_TEXT,
}
# Files, and the expected benchmark name, sequence name and attributes.
LAYOUTS = [
    (UAV123_LAYOUT, "UAV123", "bike1", ("aspect ratio change",)),
    (
        {
            "a/data_seq/UAV123_10fps/car1_s/{:06}.jpg": FILE_NUMBERS,
            "a/anno/UAV123_10fps/car1_s.txt": GROUND_TRUTH_TEXT,
        },
        "UAV123@10fps",
        "car1_s",
        (),
    ),
    (
        create_otb_layout("DTB70/Car2") | {"DTB70/att/car2.txt": format_one_hot_flags(2, 11)},
        "DTB70",
        "Car2",
        ("occlusion",),
    ),
    (
        create_otb_layout("Car2") | {"att/car2.txt": format_one_hot_flags(2, 11)},
        "OTB",
        "Car2",
        ("scale variation",),
    ),
    (
        {
            "UAV-benchmark-S/S0101/img{:06}.jpg": FILE_NUMBERS,
            "UAV-benchmark-SOT_v1.0/anno/S0101_gt.txt": GROUND_TRUTH_TEXT,
            "UAV-benchmark-SOT_v1.0/anno/att/S0101_att.txt": format_one_hot_flags(3, 9),
        },
        "UAVDT",
        "S0101",
        ("small object",),
    ),
    (
        {
            "VisDrone2018-SOT-val/sequences/uav0_s/img{:07}.jpg": FILE_NUMBERS,
            "VisDrone2018-SOT-val/annotations/uav0_s.txt": GROUND_TRUTH_TEXT,
            "VisDrone2018-SOT-val/attributes/uav0_s_attr.txt": format_one_hot_flags(2, 12),
        },
        "VisDrone2018-SOT-val",
        "uav0_s",
        ("camera motion",),
    ),
    (
        {
            "val/GOT-10k_Val_000001/{:08}.jpg": FILE_NUMBERS,
            "val/GOT-10k_Val_000001/groundtruth.txt": GROUND_TRUTH_TEXT,
            "val/GOT-10k_Val_000001/absence.label": "0\n" * 12,
        },
        "GOT-10k-val",
        "GOT-10k_Val_000001",
        (),
    ),
    (
        {
            "testing_set.txt": "cat-1\r\n",
            **{f"cat/cat-{number}/img/{{:08}}.jpg": FILE_NUMBERS for number in (1, 2)},
            **{f"cat/cat-{number}/groundtruth.txt": GROUND_TRUTH_TEXT for number in (1, 2)},
            **{
                f"cat/cat-{number}/full_occlusion.txt": format_one_hot_flags(None, 12)
                for number in (1, 2)
            },
        },
        "LaSOT",
        "cat-1",
        (),
    ),
    ({"a/Flight.MP4": range(12), "a/GroundTruth.TXT": GROUND_TRUTH_TEXT}, "clips", "a", ()),
    ({"a/frame{}.png": FILE_NUMBERS, "a/groundtruth.txt": GROUND_TRUTH_TEXT}, "clips", "a", ()),
]


def decode_frame_indices(sequence):
    return [
        decode_frame_index(frame)
        for frame in sequence.read_frames(range(len(sequence.ground_truth)))
    ]


@pytest.mark.parametrize(("contents", "benchmark_name", "name", "attributes"), LAYOUTS)
def test_find_benchmark_reads_each_distributed_layout(
    tmp_path, contents, benchmark_name, name, attributes
):
    found_name, (sequence,) = find_benchmark(build_dataset(tmp_path, contents))
    assert (found_name, sequence.name, sequence.attributes) == (benchmark_name, name, attributes)
    np.testing.assert_array_equal(sequence.ground_truth, GROUND_TRUTH_BOXES)
    assert decode_frame_indices(sequence) == list(range(12))


def test_uav123_subsequences_match_got10k_toolkit():
    toolkit_entries = json.loads(files("got10k.datasets").joinpath("uav123.json").read_text())[
        "UAV123"
    ]
    for name, entry in toolkit_entries.items():
        expected = entry["folder_name"], entry["start_frame"], entry["end_frame"]
        assert SUBSEQUENCES.get(name, (name, 1, entry["end_frame"])) == expected


def test_uav123_10fps_subsequence_start_is_divided_by_stride(tmp_path):
    contents = {"data_seq/UAV123_10fps/car16/{:06}.jpg": range(1, 160)}
    build_dataset(tmp_path, contents | {"anno/UAV123_10fps/car16_2.txt": GROUND_TRUTH_TEXT})
    (sequence,) = find_benchmark(tmp_path).sequences
    assert (sequence.frame_source.file_names[sequence.first_frame_index], sequence.frame_rate) == (
        "000139.jpg",
        10,
    )


def test_uav123_short_label_file_logs_warning(tmp_path, caplog):
    find_benchmark(build_dataset(tmp_path, UAV123_LAYOUT))
    assert not caplog.text
    find_benchmark(build_dataset(tmp_path, {"data_seq/UAV123/bike1/{:06}.jpg": range(1, 20)}))
    assert "bike1.txt has 12 rows for 19 frames" in caplog.text


def test_box_outside_image_cannot_initialise(tmp_path):
    build_dataset(
        tmp_path, {"{}.jpg": range(3), "groundtruth.txt": "1,1,9,9\n40,1,9,9\n47.5,1,9,9"}
    )
    assert find_benchmark(tmp_path).sequences[0].can_initialise.tolist() == [True, True, False]


def test_multiple_benchmarks_require_a_name(tmp_path):
    assert find_benchmark(build_dataset(tmp_path / "one", UAV123_LAYOUT), "uav20l").name == "UAV20L"
    with pytest.raises(LabelError, match="contains DTB70, UAV123, UAV20L; choose one"):
        find_benchmark(build_dataset(tmp_path, create_otb_layout("DTB70/Car2")))


def test_sequence_names_match_toolkits_and_are_unique(tmp_path):
    contents = create_otb_layout("2/Car") | create_otb_layout("10/Car")
    for name, first_text in (("Jogging", GROUND_TRUTH_TEXT), ("Human4", "")):
        contents[f"{name}/img/{{:04}}.jpg"] = FILE_NUMBERS
        contents |= {
            f"{name}/groundtruth_rect.{number}.txt": text
            for number, text in ((1, first_text), (2, GROUND_TRUTH_TEXT))
        }
    names = [
        sequence.name for sequence in find_benchmark(build_dataset(tmp_path, contents)).sequences
    ]
    assert names == ["2-Car", "10-Car", "Human4", "Jogging.1", "Jogging.2"]


def test_error_lists_every_frame_count_mismatch(tmp_path):
    contents = {"a/{}.jpg": range(13), "b/a.mp4": range(11), "c/{}.jpg": range(3)}
    build_dataset(
        tmp_path, contents | {f"{name}/groundtruth.txt": GROUND_TRUTH_TEXT for name in "ab"}
    )
    (tmp_path / "c" / "groundtruth.txt").write_text("1,2,3,4")
    with pytest.raises(
        LabelError, match=r"12 rows.*13 frames.*\n.*has 11 frames\n.*1 rows.*3 frames"
    ):
        find_benchmark(tmp_path)
