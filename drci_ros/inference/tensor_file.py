"""Safetensors files with a versioned, checksummed header, for models and checkpoints."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from drci_ros.core.arrays import FloatArray
from drci_ros.core.errors import ModelError
from drci_ros.core.files import check_file_size, write_file_atomically

MAX_FILE_BYTES = 512 * 2**20
PARSE_ERRORS = (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError)


def read_tensors(path: Path) -> tuple[dict[str, FloatArray], dict[str, str]]:
    """Returns the tensors and the metadata of a safetensors file. Raises ModelError."""
    check_file_size(path, MAX_FILE_BYTES, ModelError)
    try:
        with safe_open(path, framework="numpy") as file:
            names = file.keys()
            return {name: file.get_tensor(name) for name in names}, file.metadata() or {}
    except (SafetensorError, OSError, TypeError) as error:
        raise ModelError(f"{path} is damaged, or is not a safetensors file: {error}") from error


@contextmanager
def translate_parse_errors(path: Path) -> Iterator[None]:
    """Converts an error from missing or malformed contents to a ModelError that names `path`."""
    try:
        yield
    except ModelError as error:
        if str(error).startswith(str(path)):
            raise
        raise ModelError(f"{path}: {error}") from error
    except PARSE_ERRORS as error:
        raise ModelError(f"{path} has missing or invalid contents: {error}") from error


def write_tensor_file(
    path: Path, metadata_key: str, header: dict[str, Any], tensors: dict[str, FloatArray]
) -> None:
    """Writes `tensors`, with `header` as JSON under `metadata_key`, and a checksum of both.

    Raises:
        ModelError: If `read_tensors` would refuse the file for its size.
    """
    header_json = json.dumps(header | {"sha256": _compute_checksum(header, tensors)})
    contents = save(tensors, {metadata_key: header_json})
    if len(contents) > MAX_FILE_BYTES:
        raise ModelError(
            f"{path} would be larger than the limit of {MAX_FILE_BYTES // 2**20} MiB; "
            "reduce the network's shape"
        )
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_bytes(contents)


def parse_header(
    path: Path, header_json: str, tensors: Mapping[str, FloatArray], max_format_version: int
) -> Any:
    """Parses `header_json`, and validates its format version and checksum. Raises ModelError."""
    header = json.loads(header_json)
    if header["format"] not in range(1, max_format_version + 1):
        raise ModelError(
            f"{path} has format version {header['format']}, and this drci_ros reads "
            f"versions up to {max_format_version}; upgrade drci_ros"
        )
    if header.pop("sha256") != _compute_checksum(header, tensors):
        raise ModelError(f"{path} is damaged: its contents do not match its checksum")
    return header


def _compute_checksum(header: Mapping[str, Any], tensors: Mapping[str, FloatArray]) -> str:
    digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
