import os
import subprocess
import sys

import pytest
from support.harnesses.tracking import compute_iou, track_images

from drci_ros import Tracker
from drci_ros.core.errors import DeviceError, SettingError


def run_without_gpu(device):
    program = f"import drci_ros; print(drci_ros.Tracker(device='{device}').device)"
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    return subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True
    )


def test_cuda_without_a_gpu_raises_device_error():
    assert "DeviceError: device cuda is not available" in run_without_gpu("cuda").stderr


@pytest.mark.parametrize(
    ("device", "package"), [("tensorrt", "onnxruntime-gpu"), ("openvino", "onnxruntime-openvino")]
)
def test_missing_provider_error_names_its_package(device, package):
    with pytest.raises(DeviceError, match=f"{device} is not available: install {package}"):
        Tracker(device=device)


def test_auto_without_a_gpu_selects_the_cpu():
    assert run_without_gpu("auto").stdout == "cpu\n"


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [({"device": "gpu"}, "cpu, cuda, auto"), ({"threads": 0}, "1 to 64")],
)
def test_invalid_option_error_lists_the_allowed_values(options, expected_message):
    with pytest.raises(SettingError, match=expected_message):
        Tracker(**options)


@pytest.mark.parametrize(("model", "frame_count"), [("fast", 30), ("paper", 4)])
@pytest.mark.parametrize(
    "options", [{"threads": 2}, pytest.param({"device": "cuda"}, marks=pytest.mark.gpu)]
)
def test_other_backends_match_one_cpu_thread(scene, scene_images, model, frame_count, options):
    expected_results = track_images(
        scene_images[:frame_count], scene.get_target_box(0), model=model
    )
    actual_results = track_images(
        scene_images[:frame_count], scene.get_target_box(0), model=model, **options
    )
    for expected, actual in zip(expected_results, actual_results, strict=True):
        assert compute_iou(expected.box, actual.box) > 0.85
