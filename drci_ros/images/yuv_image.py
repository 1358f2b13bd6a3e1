"""A writable YUV 4:2:0 image, so that a video is decoded, annotated and encoded without BGR."""

from typing import NamedTuple

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from drci_ros.core.arrays import ImageArray
from drci_ros.images.decoded import LUMA_WEIGHTS, DecodedYuvFrame, select_colour_space, view_plane
from drci_ros.images.frame import Frame
from drci_ros.images.rotated import ROTATION_CODES, RotatedFrame
from drci_ros.images.yuv import PlanarYuvFrame, build_yuv_to_bgr_matrix


class ColourTags(NamedTuple):
    """The values of FFmpeg's AVColorSpace, AVColorPrimaries and AVColorTransferCharacteristic."""

    matrix: int
    primaries: int
    transfer: int


# The BT.601 matrix, which readers that ignore tags assume, with sRGB's primaries and transfer.
BGR_COLOUR_TAGS = ColourTags(6, 1, 13)
_BT709_TAG, _UNSPECIFIED_TAG = 1, 2
# The reserved and unspecified values of primaries and transfer functions.
_UNKNOWN_TAGS = (0, _UNSPECIFIED_TAG, 3)


class YuvImage:
    """Limited-range planes of even size. An odd side of the source is extended by one pixel.

    Attributes:
        size: The size of the source.
        planes: Writable views of `video_frame`: Y, U and V.
    """

    def __init__(self, source: av.VideoFrame, tags: ColourTags, quarter_turns: int = 0) -> None:
        """Copies the yuv420p `source`, which a decoder may still use as a reference frame."""
        self.tags = tags
        width, height = source.width, source.height
        self.size = (height, width) if quarter_turns % 2 else (width, height)
        width, height = (side + side % 2 for side in self.size)
        self.video_frame = av.VideoFrame(width, height, "yuv420p")
        self.planes = [view_plane(plane) for plane in self.video_frame.planes]
        for plane, source_plane in zip(self.planes, source.planes, strict=True):
            samples = view_plane(source_plane)
            if quarter_turns:
                samples = cv2.rotate(samples, ROTATION_CODES[quarter_turns])
            row_count, column_count = samples.shape
            plane[:row_count, :column_count] = samples
            plane[row_count:, :column_count] = samples[-1]
            plane[:, column_count:] = plane[:, column_count - 1 : column_count]
        luma_weights = LUMA_WEIGHTS[select_colour_space(tags.matrix)]
        self._to_bgr_matrix = build_yuv_to_bgr_matrix(luma_weights, False)
        self._from_bgr_matrix = np.linalg.inv(np.vstack([self._to_bgr_matrix, (0, 0, 0, 1)]))[:3]

    @classmethod
    def from_bgr(cls, image: ImageArray, tags: ColourTags = BGR_COLOUR_TAGS) -> "YuvImage":
        source = av.VideoFrame.from_numpy_buffer(np.ascontiguousarray(image, np.uint8), "bgr24")
        converted = VideoReformatter().reformat(
            source,
            format="yuv420p",
            dst_colorspace=select_colour_space(tags.matrix),
            dst_color_range="MPEG",
            threads=1,
        )
        return cls(converted, tags)

    @classmethod
    def from_frame(cls, frame: Frame, size: tuple[int, int] | None = None) -> "YuvImage":
        """Returns a copy of `frame`, resized to `size`. A decoder's frame keeps its colour tags."""
        source, quarter_turns = frame, 0
        if isinstance(frame, RotatedFrame):
            source, quarter_turns = frame.source, frame.quarter_turns
        if not isinstance(source, DecodedYuvFrame):
            return cls.from_bgr(frame.to_bgr(size))
        decoded = source.video_frame
        width, height = (size or frame.size)[:: -1 if quarter_turns % 2 else 1]
        is_resized = (width, height) != source.size
        if is_resized or source.is_full_range or decoded.format.name != "yuv420p":
            try:
                decoded = VideoReformatter().reformat(
                    decoded,
                    width,
                    height,
                    "yuv420p",
                    src_color_range="JPEG" if source.is_full_range else "MPEG",
                    dst_color_range="MPEG",
                    threads=1,
                )
            except av.FFmpegError:  # It rejects some colour tags.
                return cls.from_bgr(frame.to_bgr(size))
        return cls(decoded, _select_colour_tags(source), quarter_turns)

    def convert_colour(self, bgr_colour: tuple[int, int, int]) -> list[int]:
        """Returns the Y, U and V values of `bgr_colour`."""
        return [round(value) for value in self._from_bgr_matrix @ (*bgr_colour, 1)]

    def read_corner(self, width: int, height: int) -> ImageArray:
        """Returns the top left pixels as BGR. The size is rounded up to even, and clipped."""
        frame = PlanarYuvFrame(self.planes[0], self.planes[1:], (2, 2), self._to_bgr_matrix)
        right, bottom = min(width + width % 2, frame.width), min(height + height % 2, frame.height)
        return frame.read_region(0, 0, right, bottom)

    def write_corner(self, bgr_image: ImageArray) -> None:
        """Replaces the pixels that `read_corner` returned."""
        luma, *chroma_channels = cv2.split(cv2.transform(bgr_image, self._from_bgr_matrix))
        height, width = luma.shape
        self.planes[0][:height, :width] = luma
        for plane, channel in zip(self.planes[1:], chroma_channels, strict=True):
            plane[: height // 2, : width // 2] = cv2.resize(channel, (width // 2, height // 2))


def _select_colour_tags(frame: DecodedYuvFrame) -> ColourTags:
    decoded = frame.video_frame
    # Players guess the colours of an untagged video, and must guess the same for its copy.
    if decoded.colorspace == _UNSPECIFIED_TAG:
        return ColourTags(_UNSPECIFIED_TAG, _UNSPECIFIED_TAG, _UNSPECIFIED_TAG)
    # Chromium ignores the matrix unless all three tags are specified.
    primaries, transfer = (
        _BT709_TAG if tag in _UNKNOWN_TAGS else tag
        for tag in (decoded.color_primaries, decoded.color_trc)
    )
    return ColourTags(frame.colour_space, primaries, transfer)
