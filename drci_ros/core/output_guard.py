"""Decides which existing files a command may replace.

A command replaces its own unmodified output, any other file only with --force, and never an input.
"""

import os
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from drci_ros.core.errors import OutputError
from drci_ros.core.output_records import compute_file_digest, read_output_record

# Receives an existing file without a matching record, and returns whether the command wrote it.
OutputRecogniser = Callable[[Path], bool]

# Not a ContextVar, because a command also writes from other threads.
_active_guards: list["OutputGuard"] = []


@dataclass
class OutputGuard:
    """The policy of one command. While it is active, the writers in `core.files` apply it."""

    command_name: str
    force: bool = False
    _recognised_digests: dict[str, str] = field(default_factory=dict)

    @contextmanager
    def activate(self) -> Iterator["OutputGuard"]:
        _active_guards.append(self)
        try:
            yield self
        finally:
            _active_guards.pop()

    def check_outputs(
        self,
        files: Collection[Path],
        directories: Collection[Path] = (),
        inputs: Iterable[Path] = (),
        recognise_output: OutputRecogniser = lambda _: False,
    ) -> None:
        """Raises OutputError unless the command may write all of `files` and `directories`.

        Args:
            directories: Outputs that consist of a whole directory, such as a bag.
            inputs: Files and directories. They are iterated only if an output exists.
        """
        _check_distinct([*files, *directories])
        for path in files:
            _check_writable(path, is_directory=False)
        for path in directories:
            _check_writable(path, is_directory=True)
        existing_files = [*filter(Path.exists, files), *_walk_files(directories)]
        if not existing_files:
            return
        conflicts: dict[Path, str] = {}
        for path in existing_files:
            if not (conflict := self.find_conflict(path)):
                continue
            if recognise_output(path):
                self._recognised_digests[os.path.realpath(path)] = compute_file_digest(path)
            else:
                conflicts[path] = conflict
        input_paths = list(inputs)
        _check_not_inputs([*existing_files, *directories], input_paths)
        # The command's own output may be in an input directory, such as a CSV file beside images.
        if conflicts:
            _check_not_inputs(conflicts, _walk_files(input_paths))
        if conflicts and not self.force:
            path, conflict = next(iter(conflicts.items()))
            raise OutputError(
                f"{path} already exists and {conflict}; choose another output path, or pass "
                "--force to replace it"
            )

    def find_conflict(self, path: Path) -> str | None:
        """Returns why replacing `path` requires --force, or None if it does not."""
        if not path.exists():
            return None
        recognised_digest = self._recognised_digests.get(os.path.realpath(path))
        if recognised_digest and compute_file_digest(path) == recognised_digest:
            return None
        if not (record := read_output_record(path)):
            return f"is not an unmodified output of `drci {self.command_name}`"
        if record.command_name != self.command_name:
            return f"was written by `drci {record.command_name}`"
        if compute_file_digest(path) != record.digest:
            return f"was modified after `drci {self.command_name}` wrote it"
        return None


def get_active_guard() -> OutputGuard | None:
    return _active_guards[-1] if _active_guards else None


def _check_distinct(paths: Iterable[Path]) -> None:
    resolved_paths: dict[Path, Path] = {}
    for path in paths:
        resolved_path = Path(os.path.realpath(path))
        if resolved_path in resolved_paths:
            raise OutputError(
                f"{path} is already written by this command; choose another output path"
            )
        resolved_paths[resolved_path] = path
    for resolved_path, path in resolved_paths.items():
        for parent in filter(None, map(resolved_paths.get, resolved_path.parents)):
            raise OutputError(f"{path} is inside the output {parent}; choose another output path")


def _check_writable(path: Path, *, is_directory: bool) -> None:
    destination = Path(os.path.realpath(path))
    # Without this check, `missing/../name` would resolve to a file that `exists` does not report.
    if destination.exists() and not path.exists():
        raise OutputError(f"cannot write {path}: one of its parent directories does not exist")
    if path.exists() and not (path.is_dir() if is_directory else path.is_file()):
        expected_type = "directory" if is_directory else "regular file"
        raise OutputError(f"cannot write {path}: it exists and is not a {expected_type}")
    ancestor = next(filter(Path.exists, destination.parents), destination)
    if not ancestor.is_dir():
        raise OutputError(f"cannot write {path}: {ancestor} is not a directory")
    if not os.access(ancestor, os.W_OK | os.X_OK):
        raise OutputError(f"cannot write {path}: {ancestor} is not writable")


def _check_not_inputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Compares inodes, which are the same for every link to a file and every spelling of it."""
    outputs_by_inode = {inode: path for path in outputs if (inode := _get_inode(path))}
    for input_path in inputs:
        if (inode := _get_inode(input_path)) and (path := outputs_by_inode.get(inode)):
            alias = "" if path == input_path else f" ({input_path})"
            raise OutputError(
                f"{path} is an input of this command{alias}, which not even --force replaces; "
                "choose another output path"
            )


def _get_inode(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _walk_files(directories: Iterable[Path]) -> Iterator[Path]:
    for directory in dict.fromkeys(directories):
        for parent, _, names in os.walk(directory):
            yield from filter(Path.is_file, (Path(parent, name) for name in sorted(names)))
