"""Wraps a frame from an FFmpeg decoder as a `Frame`, without copying its planes."""

import numpy as np
from av import FFmpegError, VideoFrame
from av.video.plane import VideoPlane
from av.video.reformatter import VideoReformatter

from drci_ros.core.arrays import ImageArray
from drci_ros.core.errors import ImageError
from drci_ros.core.faults import FaultCode
from drci_ros.images.frame import Frame, check_image_size, create_interleaved_frame
from drci_ros.images.rotated import RotatedFrame
from drci_ros.images.yuv import (
    BT601_LUMA_WEIGHTS,
    PackedYuvFrame,
    PlanarYuvFrame,
    build_yuv_to_bgr_matrix,
)

# Pixel format -> luma columns and rows per chroma sample.
_PLANAR_FORMATS = {
    f"{prefix}{name}p": subsampling
    for prefix in ("yuv", "yuvj")
    for name, subsampling in {"420": (2, 2), "422": (2, 1), "444": (1, 1)}.items()
} | {"nv12": (2, 2), "nv21": (2, 2)}
# Pixel format -> offset of the luma byte.
_PACKED_FORMATS = {"yuyv422": 0, "uyvy422": 1}
# Pixel format -> channel order, channel count, sample type.
_INTERLEAVED_FORMATS = {
    "gray": ("gray", 1, "u1"),
    "bgr24": ("bgr", 3, "u1"),
    "rgb24": ("rgb", 3, "u1"),
    "bgra": ("bgra", 4, "u1"),
    "bgr0": ("bgra", 4, "u1"),
    "rgba": ("rgba", 4, "u1"),
    "rgb0": ("rgba", 4, "u1"),
    "gray16le": ("gray", 1, "<u2"),
    "gray16be": ("gray", 1, ">u2"),
}
# AVColorSpace -> luma weights. As in FFmpeg, any other value means BT.601.
_BT601 = 5
LUMA_WEIGHTS = {
    _BT601: BT601_LUMA_WEIGHTS,
    1: (0.2126, 0.0722),  # BT.709.
    7: (0.212, 0.087),  # SMPTE 240M.
    9: (0.2627, 0.0593),  # BT.2020.
}
_FULL_COLOUR_RANGE = 2  # AVCOL_RANGE_JPEG.


class DecodedYuvFrame(PlanarYuvFrame):
    """The planes of `frame`. FFmpeg converts a whole image five times as fast as OpenCV does."""

    def __init__(self, frame: VideoFrame, colour_space: int, is_full_range: bool) -> None:
        format_name = frame.format.name
        luma, *chroma_planes = frame.planes
        matrix = build_yuv_to_bgr_matrix(LUMA_WEIGHTS[colour_space], is_full_range)
        super().__init__(
            view_plane(luma),
            [view_plane(plane, 2 // len(chroma_planes)) for plane in chroma_planes],
            _PLANAR_FORMATS[format_name],
            matrix[:, [0, 2, 1, 3]] if format_name == "nv21" else matrix,
        )
        self.video_frame = frame
        self.colour_space, self.is_full_range = colour_space, is_full_range

    def read_region(self, left: int, top: int, right: int, bottom: int) -> ImageArray:
        if (right - left, bottom - top) != self.size:
            return super().read_region(left, top, right, bottom)
        # `VideoFrame.reformat` would keep its context in the frame, which threads share.
        try:
            converted = VideoReformatter().reformat(
                self.video_frame,
                format="bgr24",
                src_colorspace=self.colour_space,
                src_color_range="JPEG" if self.is_full_range else "MPEG",
                threads=1,
            )
        except FFmpegError:  # It rejects some colour tags, such as a reserved transfer function.
            return super().read_region(left, top, right, bottom)
        return np.ascontiguousarray(view_plane(converted.planes[0], 3))


def select_colour_space(tag: int) -> int:
    """Returns the AVColorSpace with which a frame that is tagged with `tag` is converted."""
    return tag if tag in LUMA_WEIGHTS else _BT601


def wrap_video_frame(frame: VideoFrame) -> Frame:
    """Returns `frame`, upright and with its colour matrix and range. Raises ImageError.

    The result keeps a reference to the decoder's buffer. Only uncommon pixel formats, such as
    10-bit YUV, are converted in full.
    """
    check_image_size(frame.width, frame.height)
    try:
        wrapped = _wrap_planes(frame)
    except FFmpegError as error:
        raise ImageError(
            f"cannot convert the pixel format {frame.format.name}: {error.strerror}",
            code=FaultCode.IMAGE_ENCODING_UNKNOWN,
        ) from error
    quarter_turns = _get_quarter_turns(frame)
    return RotatedFrame(wrapped, quarter_turns) if quarter_turns else wrapped


def _get_quarter_turns(frame: VideoFrame) -> int:
    # A singular display matrix has no angle. Depending on its version, PyAV then raises ValueError
    # or returns an arbitrary integer.
    try:
        degrees = frame.rotation
    except ValueError:
        return 0
    return round(degrees / 90) % 4 if abs(degrees) <= 180 else 0


def _wrap_planes(frame: VideoFrame) -> Frame:
    format_name, planes = frame.format.name, frame.planes
    if planes[0].line_size < 0:  # A bottom-up bitmap. Only a change of format makes a copy.
        return _wrap_planes(frame.reformat(format="rgb24" if format_name == "bgr24" else "bgr24"))
    if format_name in _INTERLEAVED_FORMATS:
        channel_order, channel_count, dtype = _INTERLEAVED_FORMATS[format_name]
        return create_interleaved_frame(view_plane(planes[0], channel_count, dtype), channel_order)
    colour_space = select_colour_space(frame.colorspace)
    is_full_range = frame.color_range == _FULL_COLOUR_RANGE or format_name.startswith("yuvj")
    is_opencv_matrix = colour_space == _BT601 and not is_full_range
    if format_name in _PACKED_FORMATS and is_opencv_matrix and frame.width % 2 == 0:
        return PackedYuvFrame(view_plane(planes[0], 2), _PACKED_FORMATS[format_name])
    if format_name not in _PLANAR_FORMATS:
        if frame.format.is_rgb or frame.format.has_palette:
            return _wrap_planes(frame.reformat(format="bgr24"))
        if len(frame.format.components) < 3:
            return _wrap_planes(frame.reformat(format="gray16le"))
        colour_range = "JPEG" if is_full_range else "MPEG"
        # From packed 4:2:2 to 4:2:0, FFmpeg does not write the last chroma row of an odd height.
        planar_format = "yuv422p" if format_name in _PACKED_FORMATS else "yuv420p"
        frame = frame.reformat(
            format=planar_format, src_color_range=colour_range, dst_color_range=colour_range
        )
    return DecodedYuvFrame(frame, colour_space, is_full_range)


def view_plane(plane: VideoPlane, channel_count: int = 1, dtype: str = "u1") -> ImageArray:
    """Returns an array of shape (rows, columns), with a third axis for several channels."""
    sample_bytes = int(dtype[-1])
    shape = plane.height, plane.width, channel_count
    strides = plane.line_size, channel_count * sample_bytes, sample_bytes
    axis_count = 2 if channel_count == 1 else 3
    return np.ndarray(shape[:axis_count], dtype, plane, strides=strides[:axis_count])
