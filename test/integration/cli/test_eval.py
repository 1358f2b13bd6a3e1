import json
import re
import shutil
from html.parser import HTMLParser

import numpy as np
import pytest
from support.builders.files import read_csv_rows, write_images, write_video
from support.builders.synthetic_clips import format_rows
from support.harnesses.cli import read_results, run_cli, run_cli_expecting_error
from support.harnesses.tracking import track_images

from drci_ros.evaluation.provenance import LEGACY_CODE_DIGEST
from drci_ros.images.video import open_frame_source
from drci_ros.inference.model_file import locate_model

FRAME_COUNT = 12
MARKUP = '=1+1 <img src=x onerror="alert(1)"> $x$ {{7}}'


@pytest.fixture
def root(tmp_path, scene, scene_images):
    """A benchmark with the same clip as the sequences "images" and "video"."""
    root = tmp_path / "clips"
    write_images(root / "images", scene_images[:FRAME_COUNT])
    (root / "video").mkdir()
    write_video(root / "video" / "flight.mp4", scene_images[:FRAME_COUNT])
    labels = format_rows(scene.get_target_box(index) for index in range(FRAME_COUNT))
    for name in ("images", "video"):
        (root / name / "groundtruth.txt").write_text(labels)
    return root


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def eval_command(root, output_directory):
    return "eval", root, "--out", output_directory


def read_result_file(output_directory, *path_parts):
    return np.loadtxt(output_directory.joinpath("results", "drci-fast", *path_parts), delimiter=",")


def read_metrics(output_directory):
    """Returns each tracker's precision, AUC and F-score."""
    return {
        name: [entry[metric] for metric in ("precision", "auc", "f_score")]
        for name, entry in read_results(output_directory)["trackers"].items()
    }


def replace_code_digest(output_directory, digest):
    path = output_directory / "results" / "drci-fast" / "made_from.json"
    provenance = json.loads(path.read_text())
    provenance["tracker"] = re.sub(r"code \w+", f"code {digest}", provenance["tracker"])
    path.write_text(json.dumps(provenance))


class ParsedPage(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.texts.append(data.strip())


def test_each_start_is_stored_in_toolkit_layout(eval_command, root, output_directory, scene):
    run_cli(*eval_command, "--starts", 4, "--jobs", 1)
    for name, path in (("images", root / "images"), ("video", root / "video" / "flight.mp4")):
        images = [frame.to_bgr() for frame in open_frame_source(path)]
        for directory, order in ((".", range(FRAME_COUNT)), ("start-4", range(7, -1, -1))):
            initial_box = [float(f"{value:g}") for value in scene.get_target_box(order[0])]
            results = track_images([images[index] for index in order], initial_box)
            actual = read_result_file(output_directory, directory, f"{name}.txt")[order]
            np.testing.assert_allclose(actual, [result.box for result in results], atol=0.1)
    assert np.isnan(read_result_file(output_directory, "start-4", "video.txt")[8:]).all()
    assert (read_result_file(output_directory, "times", "video_time.txt") > 0).all()
    assert read_metrics(output_directory)["drci-fast"][0] == 100


def test_metrics_do_not_depend_on_process_count(root, tmp_path):
    for jobs in (1, 2):
        run_cli("eval", root, "--out", tmp_path / f"{jobs}", "--jobs", jobs, "--starts", 2)
    assert read_metrics(tmp_path / "1") == read_metrics(tmp_path / "2")


def test_resume_keeps_results_and_rejects_other_model_or_inputs(
    eval_command, root, output_directory, tmp_path
):
    run_cli(*eval_command, "--only", "VID*")
    stored_path = output_directory / "results" / "drci-fast" / "video.txt"
    stored_path.write_text("0,0,5,5\n" * FRAME_COUNT)
    assert "Kept the stored results of 1 sequences" in run_cli(*eval_command)
    assert read_metrics(output_directory)["drci-fast"][0] == pytest.approx(50 + 50 / FRAME_COUNT)

    other_model = shutil.copy(locate_model("paper"), tmp_path / "fast.drci")
    output = run_cli_expecting_error(*eval_command, "--model", other_model)
    assert "contains results of drci_ros" in output
    (root / "video" / "groundtruth.txt").write_text("9,9,30,30\n" * FRAME_COUNT)
    assert "another initial box of video" in run_cli_expecting_error(*eval_command)
    assert stored_path.read_text() == "0,0,5,5\n" * FRAME_COUNT


def test_results_of_release_0_4_0_are_scored_but_never_extended(eval_command, output_directory):
    partial_command = *eval_command, "--only", "video"
    run_cli(*partial_command)
    expected = read_results(output_directory)
    replace_code_digest(output_directory, LEGACY_CODE_DIGEST)
    assert "Kept the stored results of 1 sequences" in run_cli(*partial_command)
    assert read_results(output_directory) == expected
    assert LEGACY_CODE_DIGEST in run_cli_expecting_error(*eval_command)

    replace_code_digest(output_directory, "0" * 16)
    assert "contains results of drci_ros" in run_cli_expecting_error(*partial_command)


def test_imported_result_files_are_compared(eval_command, output_directory, tmp_path, scene):
    ground_truth = np.array([scene.get_target_box(index) for index in range(FRAME_COUNT)])
    for name, shift, layout in (("exact", 0, "{}.txt"), ("shifted", 200, "{0}/{0}_001.txt")):
        for sequence_name in ("images", "VIDEO"):
            path = tmp_path / name / layout.format(sequence_name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(format_rows(ground_truth + np.array([shift, 0, 0, 0]), "\t"))
    (tmp_path / "exact" / "images_time.txt").write_text("0.004\n" * FRAME_COUNT)
    flags = "--results", tmp_path / "exact", "--results", tmp_path / "shifted", "--no-model"
    run_cli(*eval_command, *flags)
    results, expected = read_results(output_directory), [100, 100 * 20 / 21, 100]
    assert read_metrics(output_directory)["exact"] == pytest.approx(expected, abs=0.01)
    milliseconds = [entry["milliseconds"] for entry in results["trackers"].values()]
    assert milliseconds == [pytest.approx(4), None]
    (pair,) = results["pairs"]
    assert pair["intervals"]["precision"] == pytest.approx([100 * 11 / 12] * 2)

    output = run_cli_expecting_error(*eval_command, *flags, "--starts", 2)
    assert "start-2 has no results for images" in output
    (tmp_path / "exact" / "images.txt").write_text(format_rows(ground_truth[1:]))
    assert "has 11 rows, but images has 12 frames" in run_cli_expecting_error(*eval_command, *flags)


def test_report_escapes_names_and_is_self_contained(eval_command, root, output_directory):
    directory = (root / "video").rename(root / MARKUP)
    (directory / "attributes.txt").write_text("Night, <script>\n")
    labels = (directory / "groundtruth.txt").read_text().splitlines()
    (directory / "groundtruth.txt").write_text("\n".join(labels[:6] + ["0,0,9,9"] * 6))
    model_path = shutil.copy(locate_model("fast"), root.parent / "<i>.drci")
    run_cli(*eval_command, "--versus", model_path, "--jobs", 1)

    page = ParsedPage(output_directory / "report.html")
    assert {MARKUP, "<script>", "drci-<i>"} <= set(page.texts)
    assert [tag for tag, _ in page.tags if tag in ("script", "i")] == ["script"]
    attributes = [item for _, attributes in page.tags for item in attributes.items()]
    links = [value for name, value in attributes if name in ("src", "href")]
    assert {link[:5] for link in links} == {"data:", "#sequ"}
    assert all(value.startswith("#") for name, value in attributes if name == "xlink:href")
    assert "Frame 7, forwards: found, but off the target, for 6 frames" in page.texts
    rows = read_csv_rows(output_directory / "sequences.csv")
    assert {row["sequence"] for row in rows} == {f"'{MARKUP}", "images"}
    entry = read_results(output_directory)["trackers"]["drci-fast"]
    assert entry["attributes"]["night"]["precision"] == 50


def test_split_without_public_labels_writes_only_result_files(
    tmp_path, output_directory, scene, scene_images
):
    name = "GOT-10k_Test_000001"
    directory = write_images(tmp_path / "test" / name, scene_images[:5])
    (directory / "groundtruth.txt").write_text(str(scene.get_target_box(0)))
    assert "no public labels" in run_cli("eval", tmp_path / "test", "--out", output_directory)
    assert read_result_file(output_directory, name, f"{name}_001.txt").shape == (5, 4)
    assert not (output_directory / "results.json").exists()


def test_corrupt_image_is_named_and_other_results_are_kept(eval_command, root, output_directory):
    (root / "images").rename(root / "z")
    (root / "z" / "7.png").write_bytes(b"")
    assert "7.png" in run_cli_expecting_error(*eval_command, "--jobs", 2)
    assert read_result_file(output_directory, "video.txt").shape == (FRAME_COUNT, 4)


@pytest.mark.parametrize(
    ("flags", "expected_message"),
    [
        (["--only", "nothing"], "no sequence named nothing"),
        (["--benchmark", "UAV123"], "contains clips, not UAV123"),
        (["--versus", "fast"], "duplicate tracker name drci-fast"),
        (["--no-model"], "leaves no tracker"),
        (["--model", "absent.drci"], "absent.drci"),
    ],
)
def test_invalid_flags_fail_before_writing(eval_command, output_directory, flags, expected_message):
    assert expected_message in run_cli_expecting_error(*eval_command, *flags)
    assert not output_directory.exists()


def test_frames_changed_at_same_file_size_are_run_again(eval_command, root, output_directory):
    command = *eval_command, "--only", "images", "--jobs", 1
    paths = open_frame_source(root / "images").files
    size = max(path.stat().st_size for path in paths)
    for path in paths:
        path.write_bytes(path.read_bytes().ljust(size, b"\0"))
    run_cli(*command)
    expected = read_result_file(output_directory, "images.txt")
    paths[0].touch()
    assert "Kept the stored results" in run_cli(*command)
    for path in paths[1:]:
        path.write_bytes(paths[0].read_bytes())
    assert "Kept the stored results" not in run_cli(*command)
    assert (read_result_file(output_directory, "images.txt") != expected).any()
