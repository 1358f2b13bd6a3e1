import cv2
import numpy as np
import pytest
from PIL import Image

from drci_ros.core.errors import ImageError
from drci_ros.images.video import open_frame_source


@pytest.mark.parametrize(
    "file_names",
    [
        ["1.png", "2.PNG", "10.png"],
        ["Frame9.png", "frame10.png", "FRAME011.png"],
        ["17.05.png", "17.4.png", "17.45.png"],
        ["frame.9.png", "frame.10.png", "frame.11.png"],
        ["2026.10.2.png", "2026.10.9.png", "2026.10.10.png"],
        ["flight1.9.png", "flight1.10.png", "flight1.11.png"],
    ],
)
def test_image_directory_uses_natural_sort_order(tmp_path, file_names):
    for index, name in enumerate(file_names):
        cv2.imwrite(str(tmp_path / name), np.full((8, 8), index, np.uint8))
    (tmp_path / "._1.png").write_text("a resource fork")
    (tmp_path / "notes.txt").write_text("not an image")
    assert [frame.to_bgr()[0, 0, 0] for frame in open_frame_source(tmp_path)] == [0, 1, 2]


def test_exif_orientation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "1.jpg", exif=exif)
    assert [frame.size for frame in open_frame_source(tmp_path)] == [(20, 40)]


def test_unreadable_source_error_names_path_or_cause(tmp_path):
    with pytest.raises(ImageError, match="does not exist"):
        open_frame_source(tmp_path / "absent.mp4")
    with pytest.raises(ImageError, match="contains no images"):
        open_frame_source(tmp_path)
    (tmp_path / "flight.mp4").write_text("not a video")
    with pytest.raises(ImageError, match=r"flight\.mp4 is corrupt"):
        open_frame_source(tmp_path / "flight.mp4")
    (tmp_path / "7.jpg").write_text("not an image")
    with pytest.raises(ImageError, match=r"7\.jpg"):
        list(open_frame_source(tmp_path))
