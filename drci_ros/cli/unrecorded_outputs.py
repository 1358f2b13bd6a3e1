"""Recognises a command's outputs that have no record, such as those of release 0.4.0.

A model file does not show whether `drci export` wrote it, so replacing one requires --force.
"""

import json
import re
from collections.abc import Callable, Sequence
from itertools import islice
from pathlib import Path

import av
import numpy as np

from drci_ros.core.errors import DrciError
from drci_ros.core.files import read_text
from drci_ros.core.output_records import read_output_record
from drci_ros.images.video_file import VideoFile
from drci_ros.inference.tensor_file import read_tensors

MAX_TEXT_BYTES = 256 * 2**20
# The outputs of one run are written together. A file that is newer by more than this was edited.
MAX_WRITE_INTERVAL_SECONDS = 60
# A demo's first frames may be dropped, and have a white caption.
MAX_CAPTION_SEARCH_FRAME_COUNT = 300
_RESULT_PATTERN = r"(?:-?\d+\.\d{3},){4}[01]\.\d{4},[01]"
_CSV_ROW_PATTERNS = {
    "frame,x,y,w,h,score,found": rf"\d+,{_RESULT_PATTERN}",
    "frame,x,y,w,h,score,found,state,track,seconds,stamp": (
        rf"\d+,(?:{_RESULT_PATTERN}|,,,,,0),\w+,\d+,-?\d+\.\d{{3}},\d+"
    ),
}


def recognise_output(command_name: str, output_files: Sequence[Path], path: Path) -> bool:
    """Whether the command, whose outputs are `output_files`, wrote the existing file `path`."""
    try:
        # A run continues from these files, and validates them first. They may be copies.
        if path.name == "checkpoint.safetensors" and command_name in ("train", "finetune"):
            return "drci_checkpoint" in read_tensors(path)[1]
        if path.name == "made_from.json" and command_name == "eval":
            return set(json.loads(_read_text(path))) - {"frames"} == {"tracker", "sequences"}
        if path.name == "pairs.jpg" and command_name in ("train", "finetune"):
            return not read_output_record(path) and _has_training_logs(path.parent)
        # Beside recorded outputs, a file without a record was saved by another program.
        if any(read_output_record(each) for each in output_files if each.name != "made_from.json"):
            return False
        recognise = _RECOGNISERS.get(command_name)
        return bool(recognise and not read_output_record(path) and recognise(path, output_files))
    except (DrciError, OSError, ValueError, TypeError, RecursionError, av.FFmpegError):
        return False


def _is_track_output(path: Path, output_files: Sequence[Path]) -> bool:
    csv_path = output_files[0]
    if not _is_result_csv(csv_path, "found"):
        return False
    return path == csv_path or (_is_same_run(path, csv_path) and _is_annotated_video(path))


def _is_report_output(path: Path, output_files: Sequence[Path], required_key: str) -> bool:
    results_path = next(each for each in output_files if each.name == "results.json")
    text = _read_text(results_path)
    results = json.loads(text)
    if json.dumps(results) + "\n" != text or not {"format", required_key} <= set(results):
        return False
    if not _is_same_run(path, results_path):
        return False
    if path.parent == results_path.with_name("detections"):
        return path.name in ("metadata.yaml", "detections.mcap")
    if path.name == "detections.csv":
        return _is_result_csv(path, "stamp")
    if path.name == "sequences.csv":
        return _read_text(path).startswith("sequence,tracker,frames,")
    if path.name == "report.html":
        return _read_text(path).rstrip().endswith("</html>")
    return path == results_path or _is_annotated_video(path)


def _is_finetune_output(path: Path, _: Sequence[Path]) -> bool:
    run_directory = path.with_name(f"{path.name}.run")
    return _has_training_logs(run_directory) and "drci" in read_tensors(path)[1]


_RECOGNISERS: dict[str, Callable[[Path, Sequence[Path]], bool]] = {
    "track": _is_track_output,
    "replay": lambda path, files: _is_report_output(path, files, "bag"),
    "eval": lambda path, files: _is_report_output(path, files, "trackers"),
    # Another command's video looks the same, so only the default name is accepted.
    "demo": lambda path, _: path.name == "demo.mp4" and _is_annotated_video(path),
    "bench": lambda path, _: "Perfect calibration" in _read_text(path),
    "finetune": _is_finetune_output,
    "train-click": lambda path, _: "drci_click" in read_tensors(path)[1],
}


def _read_text(path: Path) -> str:
    return read_text(path, MAX_TEXT_BYTES)


def _is_same_run(path: Path, reference_path: Path) -> bool:
    return path.stat().st_mtime - reference_path.stat().st_mtime <= MAX_WRITE_INTERVAL_SECONDS


def _has_training_logs(directory: Path) -> bool:
    return any(directory.glob("events.out.tfevents.*"))


def _is_result_csv(path: Path, last_column: str) -> bool:
    """Requires the exact number format and consecutive frames, which few edits preserve."""
    header, *rows = _read_text(path).splitlines()
    pattern = _CSV_ROW_PATTERNS.get(header)
    if not (pattern and header.endswith(last_column) and rows):
        return False
    if not all(re.fullmatch(pattern, row) for row in rows):
        return False
    return bool((np.diff([int(row.partition(",")[0]) for row in rows]) == 1).all())


def _is_annotated_video(path: Path) -> bool:
    """Whether `path` is MPEG-4 with a green caption on a dark background in its top left corner."""
    video = VideoFile(path)
    with video.open_stream() as (_, stream):
        if stream.codec_context.name != "mpeg4":
            return False
    for frame in islice(video, MAX_CAPTION_SEARCH_FRAME_COUNT):
        scale = max(1, round(frame.width / 640))
        corner = frame.to_bgr()[: 16 * scale, : 60 * scale].astype(int)
        blue, green, red = corner.transpose(2, 0, 1)
        text_fraction = np.mean((green > 130) & (green > np.maximum(blue, red) + 20))
        if 0.05 < text_fraction < 0.5 and corner[: 2 * scale].max() < 130:
            return True
    return False
