from functools import cache

import cv2
import numpy as np
import pytest
from support.harnesses.bench_tables import parse_bench_tables

from drci_ros.bench.cases import ENCODINGS, TARGET_SIZE_FRACTIONS, BenchmarkCase, BenchmarkClip
from drci_ros.bench.conversion import convert_message_to_bgr
from drci_ros.bench.measurements import FrameTiming
from drci_ros.bench.tables import InterfaceResults, format_tables


@cache
def build_first_image_and_box(encoding, target):
    clip = BenchmarkClip.from_case(BenchmarkCase("480p", encoding, target))
    return convert_message_to_bgr(clip.images[0]), clip.box


@pytest.mark.parametrize("encoding", ENCODINGS[1:])
def test_baseline_conversion_gives_same_image_for_each_encoding(encoding):
    expected, _ = build_first_image_and_box("bgr8", "large")
    actual, _ = build_first_image_and_box(encoding, "large")
    if encoding.startswith("mono"):
        expected = cv2.cvtColor(cv2.cvtColor(expected, cv2.COLOR_BGR2GRAY), cv2.COLOR_GRAY2BGR)
    assert np.corrcoef(expected.ravel(), actual.ravel())[0, 1] > 0.98


@pytest.mark.parametrize("target", TARGET_SIZE_FRACTIONS)
def test_box_covers_red_car_and_has_requested_size(target):
    image, box = build_first_image_and_box("bgr8", target)
    x, y, w, h = map(round, box)
    blue, _, red = image[y : y + h, x : x + w].mean(axis=(0, 1))
    assert red > blue + 30
    assert max(w, h) == round(480 * TARGET_SIZE_FRACTIONS[target])


def test_table_shows_ratios_to_drci_and_no_latency_without_detections():
    timings = {
        "drci": FrameTiming.from_latencies([0.001, 0.002, 0.009], 0.004, found_fraction=1.0),
        "baseline": FrameTiming(0.006, 0.008, 0.02, 0.24, 30, 0.5),
        "silent": FrameTiming.from_latencies([], 0.001, found_fraction=0.0),
    }
    results = InterfaceResults({BenchmarkCase("4K", "nv12", "small"): timings})
    (text,) = format_tables({"node": results})
    assert [list(row.values())[3:] for row in parse_bench_tables(text)["node"]] == [
        ["drci", "2.00", "8.86", "4.00", "-", "-", "100", "1.00", "1.00"],
        ["baseline", "6.00", "20.00", "8.00", "30", "24", "50", "3.00", "2.00"],
        ["silent", "-", "-", "1.00", "-", "-", "0", "-", "0.25"],
    ]
