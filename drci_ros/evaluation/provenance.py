"""Records what produced a result directory, so that a resumed benchmark never mixes results."""

import hashlib
import json
import re
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from drci_ros.core.errors import OutputError
from drci_ros.core.files import read_text, write_text
from drci_ros.core.output_guard import get_active_guard
from drci_ros.datasets.sequences import LabelledSequence
from drci_ros.evaluation.result_directory import ResultDirectory
from drci_ros.evaluation.runs import compute_frame_orders
from drci_ros.evaluation.tracker_specs import DIGEST_LENGTH

PROVENANCE_FILENAME = "made_from.json"
MAX_PROVENANCE_BYTES = 16 * 2**20
# The digest of the tracking code in release 0.4.0, whose complete results can still be scored.
LEGACY_CODE_DIGEST = "73bc2c3da5302f6b"
CONFLICT_HINT = "choose another --out, or delete this directory"


class _Provenance(NamedTuple):
    tracker: str
    sequences: dict[str, str]
    frames: dict[str, list[str]]


def compute_input_digests(
    sequences: Iterable[LabelledSequence], start_count: int
) -> dict[str, str]:
    """Hashes the tracker's inputs for each sequence and start.

    Only the initial box is included, so other labels can be corrected and scored again.
    """
    digests = {}
    for sequence in sequences:
        file_sizes = [path.stat().st_size for path in sequence.frame_source.files]
        frame_orders = compute_frame_orders(sequence.can_initialise, start_count)
        for start_number, frame_order in frame_orders.items():
            inputs = (
                frame_order,
                sequence.ground_truth[frame_order[0]].tolist(),
                file_sizes,
                sequence.first_frame_index,
                float(sequence.frame_rate),
            )
            digest = hashlib.sha256(repr(inputs).encode()).hexdigest()[:DIGEST_LENGTH]
            digests[f"{sequence.name}, start {start_number}"] = digest
    return digests


class FrameDigests:
    """Hashes the contents of each sequence's frames, to detect results for earlier frames."""

    def __init__(self, sequences: list[LabelledSequence]) -> None:
        self._sequences = sequences
        self._status_digests = {each.name: _hash_file_status(each) for each in sequences}
        # Name -> the digests of its files' status and of their contents.
        self.entries: dict[str, list[str]] = {}

    def discard_stale_runs(self, directory: Path, fingerprint: str) -> None:
        """Deletes the tracker's runs on frames that have changed since. Raises OutputError."""
        path = directory / PROVENANCE_FILENAME
        stored = _read_provenance(path) if path.exists() else _Provenance(fingerprint, {}, {})
        stale_sequences = []
        for sequence in self._sequences:
            name, entry = sequence.name, stored.frames.get(sequence.name)
            if name not in self.entries:
                # Files with unchanged status are not read again.
                status_digest = self._status_digests[name]
                is_unchanged = entry and entry[0] == status_digest
                content_digest = entry[1] if entry and is_unchanged else _hash_contents(sequence)
                self.entries[name] = [status_digest, content_digest]
            if entry and entry[1] != self.entries[name][1]:
                stale_sequences.append(sequence)
        if not stale_sequences or stored.tracker != fingerprint:
            return
        stale_paths = [
            run_path
            for start_path in (directory, *directory.glob("start-*"))
            for sequence in stale_sequences
            for run_path in ResultDirectory(start_path).list_run_files(sequence)
        ]
        if guard := get_active_guard():
            guard.check_outputs(stale_paths)
        for run_path in stale_paths:
            run_path.unlink(missing_ok=True)
        stale_names = {sequence.name for sequence in stale_sequences}
        for key in [key for key in stored.sequences if key.rpartition(", start")[0] in stale_names]:
            del stored.sequences[key]
        write_text(path, json.dumps(stored._asdict(), indent=1))


def _hash_file_status(sequence: LabelledSequence) -> str:
    # Unlike the modification time, the change time cannot be preserved by a copy.
    statuses = map(Path.stat, sequence.frame_source.files)
    fields = [(each.st_ino, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for each in statuses]
    return hashlib.sha256(repr(fields).encode()).hexdigest()[:DIGEST_LENGTH]


def _hash_contents(sequence: LabelledSequence) -> str:
    digest = hashlib.sha256()
    for path in sequence.frame_source.files:
        with path.open("rb") as file:
            for block in iter(partial(file.read, 2**20), b""):
                digest.update(block)
    return digest.hexdigest()[:DIGEST_LENGTH]


def record_provenance(
    directory: Path,
    fingerprint: str,
    input_digests: dict[str, str],
    frame_digests: FrameDigests,
    *,
    is_complete: bool,
) -> None:
    """Stores the tracker's `fingerprint` and the digests of its inputs in `directory`.

    Args:
        is_complete: Whether `directory` already has every requested run. Only then are results
            of release 0.4.0 accepted, because nothing is added to them.

    Raises:
        OutputError: If `directory` contains results of another tracker or of other inputs.
    """
    path = directory / PROVENANCE_FILENAME
    stored_digests: dict[str, str] = {}
    stored_frames: dict[str, list[str]] = {}
    if path.exists():
        stored_fingerprint, stored_digests, stored_frames = _read_provenance(path)
        legacy_fingerprint = re.sub(r"code \w+", f"code {LEGACY_CODE_DIGEST}", fingerprint)
        if is_complete and stored_fingerprint == legacy_fingerprint:
            fingerprint = legacy_fingerprint
        if stored_fingerprint != fingerprint:
            raise OutputError(
                f"{directory} contains results of {stored_fingerprint}, not of {fingerprint}; "
                f"{CONFLICT_HINT}"
            )
    elif any(directory.rglob("*.txt")):
        raise OutputError(
            f"{directory} contains results but no {PROVENANCE_FILENAME}; {CONFLICT_HINT}"
        )
    for name, digest in input_digests.items():
        if stored_digests.get(name, digest) != digest:
            raise OutputError(
                f"{directory} contains results for other frames or another initial box of {name}; "
                f"{CONFLICT_HINT}"
            )
    frames = stored_frames | frame_digests.entries
    provenance = _Provenance(fingerprint, stored_digests | input_digests, frames)
    write_text(path, json.dumps(provenance._asdict(), indent=1))


def _read_provenance(path: Path) -> _Provenance:
    try:
        provenance = json.loads(read_text(path, MAX_PROVENANCE_BYTES))
        frames = {
            name: [status, contents]
            for name, (status, contents) in provenance.get("frames", {}).items()
        }
        return _Provenance(provenance["tracker"], dict(provenance["sequences"]), frames)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise OutputError(f"{path} is corrupt; {CONFLICT_HINT}") from error
