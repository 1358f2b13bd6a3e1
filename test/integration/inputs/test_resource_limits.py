"""Each reader reports input that exceeds its limit, in a process with 256 MiB of free memory."""

import bz2
import struct
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import zstandard
from mcap.writer import CompressionType
from rosbags import rosbag1
from support.builders import bags
from support.harnesses import resource_limits

MESSAGES = bags.build_clip_entries(np.zeros((2, 8, 8, 3), np.uint8), (1, 1, 4, 4))
BAG_READER = "__main__:read_bag"
IMAGE_DIRECTORY_READER = "__main__:read_image_directory"
LABEL_READER = "drci_ros.datasets.labels:read_boxes"
CALIBRATION_READER = "drci_ros.images.calibration:read_calibration"
RECIPE_READER = "drci_ros.training.recipe:read_recipe"


def run_limited_reader(reader, path):
    """Returns the error message that `reader` gives for `path`."""
    command = [sys.executable, resource_limits.__file__, reader, path]
    return subprocess.check_output(command, text=True, timeout=60)


def build_zstd_zeros(byte_count):
    """Builds a zstd frame of run-length blocks directly; the compressor would take seconds."""
    blocks = [b"\x02\x00\x10\x00"] * (byte_count // 2**17 - 1) + [b"\x03\x00\x10\x00"]
    return zstandard.FRAME_HEADER + struct.pack("<BBQ", 0xC0, 0x38, byte_count) + b"".join(blocks)


@pytest.mark.parametrize(
    ("reader", "limit_mebibytes"),
    [
        (IMAGE_DIRECTORY_READER, 512),
        (LABEL_READER, 256),
        (CALIBRATION_READER, 1),
        (RECIPE_READER, 1),
        ("drci_ros.datasets.coco:read_coco", 2048),
        ("drci_ros.inference.model_file:load_model", 512),
        ("drci_ros.inference.model_file:compute_model_hash", 512),
        ("drci_ros.mavlink.signing:read_signing_key", 1),
    ],
)
def test_oversized_file_is_rejected(tmp_path, reader, limit_mebibytes):
    with (path := tmp_path / "huge.png").open("wb") as file:
        file.truncate(2**33)
    assert f"huge.png is larger than the limit of {limit_mebibytes} MiB" in run_limited_reader(
        reader, path
    )


@pytest.mark.parametrize("reader", [IMAGE_DIRECTORY_READER, LABEL_READER])
def test_character_device_is_rejected(tmp_path, reader):
    (path := tmp_path / "endless.png").symlink_to("/dev/zero")
    assert "endless.png is not a regular file" in run_limited_reader(reader, path)


def test_oversized_label_row_is_rejected(tmp_path):
    (path := tmp_path / "groundtruth.txt").write_text("10," * 10**7)
    assert "line 1: over the limit of 65,536 characters" in run_limited_reader(LABEL_READER, path)


@pytest.mark.parametrize("reader", [CALIBRATION_READER, RECIPE_READER])
def test_exponential_yaml_aliases_are_rejected(tmp_path, reader):
    levels = (
        f"a{level + 1}: &a{level + 1} {{<<: [*a{level}, *a{level}, *a{level}]}}\n"
        for level in range(30)
    )
    (path := tmp_path / "bomb.yaml").write_text("a0: &a0 {x: 1}\n" + "".join(levels))
    assert "aliases add more than the limit of 1 MiB" in run_limited_reader(reader, path)


def test_deeply_nested_bag_metadata_is_rejected(tmp_path):
    path = bags.write_ros2_bag(tmp_path / "bag", MESSAGES)
    (path / "metadata.yaml").write_text("- " * 10**5)
    assert "no readable metadata.yaml" in run_limited_reader(BAG_READER, path)


@pytest.mark.parametrize("kept_fraction", [1, 0.99], ids=["indexed", "truncated"])
def test_mcap_chunk_larger_than_declared_is_rejected(tmp_path, monkeypatch, kept_fraction):
    compressor = SimpleNamespace(compress=lambda _: build_zstd_zeros(2**32))
    monkeypatch.setattr(zstandard, "ZstdCompressor", lambda: compressor)
    path = bags.write_mcap_file(tmp_path / "bag", MESSAGES, compression=CompressionType.ZSTD)
    assert "over the limit of 1 GiB" in run_limited_reader(
        BAG_READER, bags.truncate_bag(path, kept_fraction)
    )


@pytest.mark.parametrize("kept_fraction", [1, 0.99], ids=["indexed", "truncated"])
def test_ros1_chunk_larger_than_declared_is_rejected(tmp_path, monkeypatch, kept_fraction):
    def set_compression(writer, _):
        writer.compression_format = "bz2"
        writer.compressor = lambda _: bz2.compress(bytes(2**22)) * 1024

    monkeypatch.setattr(rosbag1.Writer, "set_compression", set_compression)
    path = bags.write_ros1_bag(tmp_path / "bag", MESSAGES, "BZ2")
    assert "not of the size that it states" in run_limited_reader(
        BAG_READER, bags.truncate_bag(path, kept_fraction)
    )


def test_oversized_compressed_message_is_rejected(tmp_path):
    oversized_message = (*MESSAGES[-1][:2], build_zstd_zeros(2**32))
    path = bags.write_ros2_bag(tmp_path / "bag", [*MESSAGES, oversized_message], "SQLITE3")
    assert "over the limit of 1 GiB" in run_limited_reader(BAG_READER, path)


def test_decompression_to_full_disk_is_reported(tmp_path):
    (path := tmp_path / "bag.mcap.zstd").write_bytes(build_zstd_zeros(2**32))
    assert "bag.mcap.zstd into TMPDIR" in run_limited_reader(BAG_READER, path)
