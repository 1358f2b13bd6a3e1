"""Reads frames from video files, image directories and image files, and writes video files."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO

import numpy as np

from drci_ros.core.errors import ImageError, OutputError
from drci_ros.core.files import check_file_size, get_natural_sort_key, write_file_atomically
from drci_ros.images.compressed import CompressedFrame, DecodeHint, read_jpeg_or_png_size
from drci_ros.images.frame import Frame
from drci_ros.images.video_encoder import CONTAINER_FORMATS, VideoEncoder
from drci_ros.images.video_file import DEFAULT_FRAME_RATE as DEFAULT_FRAME_RATE
from drci_ros.images.video_file import VideoFile, WarningCallback

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".pgm", ".ppm")
MAX_IMAGE_BYTES = 512 * 2**20


class ImageDirectory:
    """The images in a directory, in natural sort order.

    Args:
        file_names: Selects some of the images. `path` is then the first one, to identify them.
    """

    frame_rate = DEFAULT_FRAME_RATE

    def __init__(self, path: Path, file_names: list[str] | None = None) -> None:
        self._directory, self.path = path, path / file_names[0] if file_names else path
        file_names = file_names or sorted(list_image_names(path), key=_get_frame_sort_key)
        self.frame_count = len(file_names)
        if not file_names:
            raise ImageError(f"{path} contains no images ({', '.join(IMAGE_SUFFIXES)})")
        # A packed array saves memory: a training set has millions of frames.
        self._encoded_names = np.array(list(map(os.fsencode, file_names)))

    @property
    def file_names(self) -> list[str]:
        return list(map(os.fsdecode, self._encoded_names))

    @property
    def files(self) -> list[Path]:
        return [self._directory / name for name in self.file_names]

    @cached_property
    def size(self) -> tuple[int, int]:
        """The size of the first image."""
        return read_image_size(self._directory / os.fsdecode(self._encoded_names[0]))

    def __iter__(self) -> Iterator[Frame]:
        return self.read_frames(range(self.frame_count))

    def read_timed_frames(
        self, warn: WarningCallback | None = None
    ) -> Iterator[tuple[Frame, float]]:
        """Like `VideoFile.read_timed_frames`, at `frame_rate`. A corrupt image is an error."""
        return ((frame, index / self.frame_rate) for index, frame in enumerate(self))

    def read_frames(self, indices: Iterable[int]) -> Iterator[Frame]:
        decode_hint = DecodeHint()
        file_names = (os.fsdecode(self._encoded_names[index]) for index in indices)
        return (read_image(self._directory / name, decode_hint) for name in file_names)


class ImageFile:
    """A still image, which `read_frames` returns for every index.

    Args:
        labelled_size: The width and height that its labels state. If they are those before the
            EXIF orientation, the labelling tool ignored it, and so does `read_frames`.
    """

    __slots__ = ("labelled_size", "path")

    def __init__(self, path: Path, labelled_size: tuple[float, float] | None = None) -> None:
        self.path, self.labelled_size = path, labelled_size

    def read_frames(self, indices: Iterable[int]) -> Iterator[Frame]:
        return (self._read_frame() for _ in indices)

    def check_size(self) -> None:
        """Raises ImageError if the image does not have `labelled_size`."""
        if self.labelled_size and not self._is_labelled_size(read_image_size(self.path)):
            self._read_frame()

    def _is_labelled_size(self, size: tuple[int, int]) -> bool:
        width, height = self.labelled_size or size
        return abs(width - size[0]) <= 1 and abs(height - size[1]) <= 1

    def _read_frame(self) -> Frame:
        frame = read_image(self.path)
        if not self.labelled_size or self._is_labelled_size(frame.size):
            return frame
        stored_frame = read_image(self.path, applies_exif=False)
        if self._is_labelled_size(stored_frame.size):
            return stored_frame
        width, height = self.labelled_size
        raise ImageError(
            f"{self.path} is {frame.width}x{frame.height}, but its labels are for "
            f"{width:g}x{height:g}; use the labelled image, or correct the size in its labels"
        )


FrameSource = VideoFile | ImageDirectory


def open_frame_source(path: Path, *, probes_size: bool = False) -> FrameSource:
    """Raises ImageError if `path` is neither a video nor an image directory."""
    if not path.exists():
        raise ImageError(f"{path} does not exist")
    return ImageDirectory(path) if path.is_dir() else VideoFile(path, probes_size=probes_size)


def list_image_names(directory: Path) -> list[str]:
    """Returns the names of the images in `directory`, in no particular order."""
    # macOS writes hidden "._name.jpg" files to memory cards.
    names = (name for name in os.listdir(directory) if not name.startswith("."))
    return [name for name in names if name.lower().endswith(IMAGE_SUFFIXES)]


def read_image(
    path: Path, decode_hint: DecodeHint | None = None, *, applies_exif: bool = True
) -> Frame:
    """Raises ImageError, with `path` in the message."""
    with _open_image(path) as file:
        return CompressedFrame.from_file(file.read(), decode_hint, applies_exif=applies_exif)


def read_image_size(path: Path) -> tuple[int, int]:
    """Returns `read_image(path).size`, without decoding if possible. Raises ImageError."""
    with _open_image(path) as file:
        size = read_jpeg_or_png_size(file)
    return size or read_image(path).size


@contextmanager
def _open_image(path: Path) -> Iterator[BinaryIO]:
    try:
        with check_file_size(path, MAX_IMAGE_BYTES, ImageError).open("rb") as file:
            try:
                yield file
            except ImageError as error:
                raise ImageError(f"{path}: {error}") from error
    except OSError as error:
        raise ImageError(f"cannot read {path}: {error.strerror}") from error


def check_video_suffix(path: Path) -> None:
    """Raises OutputError if `open_video_writer` has no container for `path`."""
    if path.suffix.lower() not in CONTAINER_FORMATS:
        raise OutputError(
            f"cannot write {path}: the suffix must be one of {', '.join(CONTAINER_FORMATS)}"
        )


@contextmanager
def open_video_writer(
    path: Path,
    frame_rate: float,
    source: FrameSource | None = None,
    warn: WarningCallback = lambda _: None,
) -> Iterator[VideoEncoder]:
    """Yields a callable that appends an image: see `VideoEncoder`.

    The file is written atomically. Raises OutputError.
    """
    check_video_suffix(path)
    source_video = source if isinstance(source, VideoFile) else None
    with (
        write_file_atomically(path) as temporary_path,
        VideoEncoder(temporary_path, frame_rate, str(path), source_video, warn) as encoder,
    ):
        yield encoder


def _get_frame_sort_key(file_name: str) -> tuple[object, str]:
    return get_natural_sort_key(file_name.rpartition(".")[0])[0], file_name
