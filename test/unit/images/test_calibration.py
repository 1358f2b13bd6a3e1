import cv2
import numpy as np
import pytest
from support.builders.calibration import CALIBRATION_YAML

from drci_ros.core.errors import SettingError
from drci_ros.images.calibration import read_calibration

CAMERA_MATRIX = np.array([[410.5, 0, 160], [0, 411, 120], [0, 0, 1]])
DISTORTION = np.array([[-0.2, 0.05, 1e-5, 0.001, 0.01]])
IMAGE_SIZE = {"image_width": 320, "image_height": 240}


@pytest.mark.parametrize(
    ("original", "replacement", "expected_message"),
    [
        (CALIBRATION_YAML, "", "expected a mapping"),
        ("rows: 3", "rows: [3", "line"),
        ("image_width: 320", "", "image_width"),
        ("image_height: 240", "image_height: -240", "image_height"),
        ("410.5", "0", "focal lengths"),
        ("410.5", ".nan", "camera_matrix.data must have 9 finite"),
        ("410.5", "wide", "camera_matrix"),
        ("400, 0, 160", "400", "projection_matrix"),
        ("plumb_bob", "omni", "expected one of plumb_bob"),
        ("plumb_bob", "[omni]", "unsupported distortion_model"),
        ("410.5, 0, 160, 0, 411., 120, 0, 0", "410.5, 0, 0, 0, 411, 0, 160, 120", "transposed"),
        ("camera_matrix", "M1", "none of the keys camera_matrix"),
        ("narrow_stereo", "!!python/object/apply:os.getpid []", "constructor for the tag"),
    ],
)
def test_invalid_calibration_error_names_file_and_cause(
    tmp_path, original, replacement, expected_message
):
    (path := tmp_path / "lens.yaml").write_text(CALIBRATION_YAML.replace(original, replacement))
    with pytest.raises(SettingError, match=f"(?s)lens.yaml.*{expected_message}"):
        read_calibration(path)


def test_missing_calibration_error_names_file(tmp_path):
    with pytest.raises(SettingError, match=r"lens\.yaml: No such file"):
        read_calibration(tmp_path / "lens.yaml")


def write_opencv_file(directory, **values):
    storage = cv2.FileStorage(str(path := directory / "lens.yml"), cv2.FILE_STORAGE_WRITE)
    storage.write("calibration_time", "Fri Jan  8 14:00:00 2027")
    storage.writeComment("flags: +fix_aspectRatio")
    for key, value in values.items():
        storage.write(key, value)
    storage.release()
    return path


@pytest.mark.parametrize("directive", ["%YAML:1.0\n---", "%YAML:1.0", "%YAML 1.2\n---"])
@pytest.mark.parametrize(
    "values",
    [
        IMAGE_SIZE | {"camera_matrix": CAMERA_MATRIX, "distortion_coefficients": DISTORTION.T},
        IMAGE_SIZE | {"Camera_Matrix": CAMERA_MATRIX, "distCoeffs": DISTORTION, "fisheye_model": 0},
        {
            "cameraResolution": np.array([320, 240], np.int32),
            "cameraMatrix": CAMERA_MATRIX.astype(np.float32),
            "dist_coeffs": np.pad(DISTORTION, ((0, 0), (0, 9))),
        },
        {"K": CAMERA_MATRIX, "D": DISTORTION[0], "image_points": np.ones((2, 2, 2, 2))},
    ],
)
def test_opencv_file_is_read(tmp_path, directive, values):
    text = (path := write_opencv_file(tmp_path, **values)).read_text()
    path.write_text(directive + text.partition("---")[2])
    calibration = read_calibration(path)
    assert calibration.k == CAMERA_MATRIX.ravel().tolist()
    assert (calibration.distortion_model, calibration.d) == ("plumb_bob", DISTORTION[0].tolist())
    assert calibration.p == [410.5, 0, 160, 0, 0, 411, 120, 0, 0, 0, 1, 0]
    assert calibration.explain_size_mismatch((320, 240)) is None
    assert "the images are 400x240" in calibration.explain_size_mismatch((400, 240))


def test_matrices_as_lists_of_rows_are_read(tmp_path):
    text = f"camera_matrix: {CAMERA_MATRIX.tolist()}\ndist_coeff: {DISTORTION.tolist()}\n"
    (path := tmp_path / "lens.yaml").write_text(text)
    calibration = read_calibration(path)
    assert calibration.k == CAMERA_MATRIX.ravel().tolist()
    assert calibration.d == DISTORTION[0].tolist()


def test_four_opencv_coefficients_need_a_model(tmp_path):
    values = {"K": CAMERA_MATRIX, "D": DISTORTION[:, :4]}
    with pytest.raises(SettingError, match="ambiguous; add `distortion_model"):
        read_calibration(write_opencv_file(tmp_path, **values))
    calibration = read_calibration(write_opencv_file(tmp_path, **values, fisheye_model=1))
    assert calibration.distortion_model == "equidistant"


def test_padded_coefficients_are_read(tmp_path):
    (path := tmp_path / "lens.yaml").write_text(CALIBRATION_YAML.replace("1e-05", "1e-05, 0, 0, 0"))
    assert read_calibration(path).d == [-0.2, 0.05, 1e-5, 0, 0]
