"""An export is read from its ZIP file, with the frames inside it or beside it."""

import shutil
from zipfile import ZIP_DEFLATED, ZipFile

import pytest
from support.builders.datasets import GROUND_TRUTH_TEXT, build_dataset
from support.builders.label_exports import (
    BOXES,
    format_cvat_box,
    format_cvat_track,
    format_mot,
    format_yolo,
    read_boxes_by_frame,
)

from drci_ros.core.errors import LabelError
from drci_ros.datasets import archives
from drci_ros.datasets.benchmarks import find_benchmark
from drci_ros.datasets.layouts import find_clips

EXPORTS = {
    "cvat": {"annotations.xml": format_cvat_track(format_cvat_box(0), format_cvat_box(11))},
    "mot_from_windows": {"export\\gt\\gt.txt": format_mot(1)},
    "yolo": {f"obj_train_data/frame_{i:06}.txt": format_yolo(i, " 1") for i in range(12)},
}


def write_archive(path, files):
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


@pytest.mark.parametrize("name", EXPORTS)
def test_archive_without_frames_uses_video_beside_it(tmp_path, caplog, name):
    build_dataset(tmp_path, {"a.mp4": range(12)})
    path = write_archive(tmp_path / "export.zip", EXPORTS[name] | {"__MACOSX/gt.txt": "?"})
    for root in (path, tmp_path):
        assert read_boxes_by_frame(root) == BOXES
        assert [sequence.name for sequence in find_benchmark(root).sequences] == ["a"]
    assert not caplog.text
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a.mp4", "export.zip"]


def test_each_archive_uses_video_of_its_name(tmp_path):
    build_dataset(tmp_path, {"a.mp4": range(12), "b.mp4": range(12)})
    for name in ("a.zip", "task_b.mp4_mot 1.1.zip"):
        write_archive(tmp_path / name, {"gt/gt.txt": format_mot(1)})
    assert [clip.frame_source.path.name for clip in find_clips(tmp_path)] == ["a.mp4", "b.mp4"]


def test_archive_beside_its_extracted_copy_is_read_only_by_name(tmp_path):
    build_dataset(tmp_path / "a", {"img1/{}.jpg": range(1, 13), "gt/gt.txt": format_mot(1)})
    shutil.make_archive(tmp_path / "a", "zip", tmp_path / "a")
    assert read_boxes_by_frame(tmp_path) == read_boxes_by_frame(tmp_path / "a.zip") == BOXES


def test_archive_is_extracted_again_only_after_it_changes(tmp_path):
    build_dataset(tmp_path, {"a.mp4": range(12)})
    path = write_archive(tmp_path / "a.zip", EXPORTS["cvat"])
    (first,), (second,) = find_clips(path), find_clips(tmp_path)
    assert first.label_path == second.label_path
    write_archive(path, {"gt/gt.txt": format_mot(1)})
    assert [clip.format_name for clip in find_clips(path)] == ["MOT"]


def test_error_names_file_in_archive(tmp_path):
    build_dataset(tmp_path, {"a.mp4": range(12)})
    path = write_archive(tmp_path / "a.zip", {"groundtruth.txt": GROUND_TRUTH_TEXT + "1,2"})
    with pytest.raises(LabelError, match=f"^{path}/groundtruth.txt, line 13"):
        list(find_clips(path))


def test_truncated_or_oversized_archive_is_refused(tmp_path, monkeypatch):
    path = write_archive(tmp_path / "a.zip", {"gt.txt": " " * 2**21})
    monkeypatch.setattr(archives, "MAX_ARCHIVE_BYTES", 2**20)
    with pytest.raises(LabelError, match="contains 2 MiB, but the limit is 1 MiB"):
        list(find_clips(path))
    monkeypatch.setitem(archives.MAX_BYTES_BY_SUFFIX, ".txt", 2**20)
    with pytest.raises(LabelError, match=r"a\.zip/gt\.txt is larger than the limit"):
        list(find_clips(path))
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(LabelError, match="cannot extract"):
        list(find_clips(path))
