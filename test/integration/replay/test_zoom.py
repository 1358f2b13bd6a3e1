"""`drci replay` scales the track by a recorded zoom."""

import pytest
from support.builders.files import read_csv_rows
from support.builders.zoom_bags import (
    MAGNIFICATIONS,
    build_info_entry,
    build_report_entry,
    write_zoom_bag,
)
from support.harnesses.cli import run_cli


@pytest.mark.parametrize("build_entry", [build_info_entry, build_report_entry])
@pytest.mark.parametrize(
    "reported",
    [
        pytest.param(MAGNIFICATIONS, id="exact"),
        pytest.param([1] * 2 + [3] * 6, id="early"),
    ],
)
def test_track_is_scaled_by_the_recorded_zoom(tmp_path, scene, scene_images, build_entry, reported):
    bag = write_zoom_bag(tmp_path / "bag", scene, scene_images, build_entry, reported)
    run_cli("replay", bag, "--out", tmp_path / "out")
    rows = read_csv_rows(tmp_path / "out" / "detections.csv")
    assert {row["state"] for row in rows} == {"tracking"}
    sizes = [float(row["w"]) / scene.get_target_box(0).w for row in rows]
    assert sizes == pytest.approx(MAGNIFICATIONS, rel=0.2)
