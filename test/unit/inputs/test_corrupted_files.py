"""Reading a corrupted file gives a valid result, or a DrciError that names the file."""

import json
from contextlib import contextmanager, suppress
from dataclasses import asdict

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from support.builders.calibration import CALIBRATION_YAML
from support.builders.mutations import mutate_bytes, mutate_json, mutate_text

from drci_ros import Tracker
from drci_ros.bags.storage.files import METADATA_FILENAME, find_storage_files
from drci_ros.core.errors import DrciError, ImageError
from drci_ros.datasets.coco import read_coco
from drci_ros.datasets.labels import is_valid_box, read_boxes
from drci_ros.images.calibration import read_calibration
from drci_ros.images.compressed import CompressedFrame, DecodeHint
from drci_ros.inference.click_model import ClickModel
from drci_ros.inference.model_file import locate_model
from drci_ros.inference.tensor_file import read_tensors, write_tensor_file
from drci_ros.tracking.crops import extract_crop
from drci_ros.training.recipe import parse_recipe, read_recipe

NOISE_IMAGE = np.random.default_rng(0).integers(0, 256, (21, 27, 3), np.uint8)
COMPRESSED_IMAGES = [
    cv2.imencode(suffix, pixels)[1].tobytes()
    for suffix, pixels in [
        (".jpg", NOISE_IMAGE),
        (".jpg", NOISE_IMAGE[:1, :1]),
        (".png", NOISE_IMAGE[..., 0].astype(np.uint16)),
        (".bmp", NOISE_IMAGE[:2]),
        (".tif", NOISE_IMAGE[:4, :4, 0].astype(np.float32)),
    ]
]
COCO_DOCUMENT = {
    "images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 48}],
    "annotations": [{"image_id": 1, "bbox": [1, 2, 9, 9], "iscrowd": 0, "segmentation": [[1] * 6]}],
}


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("inputs") / "corrupted"


@contextmanager
def allow_error_naming_file(path):
    try:
        yield
    except DrciError as error:
        if path.name not in str(error):
            raise


@settings(max_examples=200)
@given(
    st.sampled_from(COMPRESSED_IMAGES).flatmap(mutate_bytes),
    st.sampled_from(["", "rgb8; jpeg compressed rgb8", "bayer_rggb8; png compressed "]),
    st.sampled_from([1, 2, 8]),
    st.floats(0.3, 20),
)
@example(COMPRESSED_IMAGES[-1], "bayer_rggb8; tiff compressed ", 1, 5.0)
def test_corrupted_compressed_image_at_any_scale(data, message_format, initial_scale, step):
    with suppress(ImageError):
        frame = CompressedFrame(data, message_format, decode_hint=DecodeHint(initial_scale))
        frame.set_min_sampling_step(step)
        pixels = extract_crop(frame, (9, 9), step, 16)
        assert (pixels.shape, pixels.dtype) == ((16, 16, 4), np.uint8)
        assert frame.sample_luma((8, 6)).shape == (6, 8)
        assert frame.to_bgr().shape == (frame.height, frame.width, 3)


@given(mutate_text("x,y,w,h\n1,2,3.5,4\nnan,nan,nan,nan\n5,6,7,8\n"))
def test_corrupted_box_labels(path, text):
    path.write_text(text, encoding="utf-8")
    with allow_error_naming_file(path):
        boxes = read_boxes(path).values
        assert (is_valid_box(boxes) | np.isnan(boxes).all(axis=1)).all()


@given(mutate_text("1,1,1,2,3.5,4,1,1,1\n3,1,5,6,7,8,1,1,1\n"))
def test_corrupted_mot_labels(path, text):
    path.write_text(text, encoding="utf-8")
    with allow_error_naming_file(path):
        assert is_valid_box(read_boxes(path).values).any()


@given(mutate_json(COCO_DOCUMENT).map(json.dumps) | mutate_text(json.dumps(COCO_DOCUMENT)))
def test_corrupted_coco_labels(path, text):
    path.with_name("a.png").touch()
    path.write_text(text, encoding="utf-8")
    with allow_error_naming_file(path):
        for clip in read_coco(path):
            assert all(is_valid_box(target.boxes).all() for target in clip.targets)


@given(mutate_text(CALIBRATION_YAML))
@example("image_width: !!int ")
def test_corrupted_calibration(path, text):
    path.write_text(text, encoding="utf-8")
    with allow_error_naming_file(path):
        calibration = read_calibration(path)
        assert np.isfinite([*calibration.k, *calibration.d, *calibration.r, *calibration.p]).all()


@given(
    mutate_text("data: [{path: clips, weight: 2}]\nloss:\n  drl_weight: 0.5\nshape: {rounds: 2}\n")
)
@example("data: !!bool clips")
def test_corrupted_recipe(path, text):
    path.write_text(text, encoding="utf-8")
    with allow_error_naming_file(path):
        recipe = read_recipe(path)
        assert parse_recipe(json.loads(json.dumps(asdict(recipe)))) == recipe


@given(mutate_text("rosbag2_bagfile_information:\n  relative_file_paths: [a.mcap]\n  version: 9\n"))
@example("starting_time: 2024-13-45")
def test_bag_storage_files_are_found_despite_corrupted_metadata(path, text):
    path.with_name(METADATA_FILENAME).write_text(text, encoding="utf-8")
    (storage_path := path.with_name("a.mcap")).touch()
    assert storage_path in find_storage_files([path.parent])


@settings(max_examples=20)
@given(st.data())
def test_corrupted_model_header(path, data):
    tensors, metadata = read_tensors(locate_model("fast"))
    header = json.loads(metadata["drci"])
    del header["sha256"]
    write_tensor_file(path, "drci", data.draw(mutate_json(header)), tensors)
    with allow_error_naming_file(path):
        tracker = Tracker(path)
        tracker.init(NOISE_IMAGE, (2, 2, 9, 9))
        assert 0 <= tracker.update(NOISE_IMAGE).score <= 1


@given(st.data())
def test_corrupted_click_model_header(repository_root, path, data):
    contents = (repository_root / "models" / "click.safetensors").read_bytes()
    path.write_bytes(data.draw(mutate_bytes(contents[:256])) + contents[256:])
    with allow_error_naming_file(path):
        ClickModel(path)
