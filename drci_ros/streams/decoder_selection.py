"""Creates the software or hardware decoder that the parameter `decoder` names."""

from dataclasses import dataclass

import av
from av.codec.codec import UnknownCodecError
from av.codec.hwaccel import HWAccel, hwdevices_available
from av.video.codeccontext import VideoCodecContext

from drci_ros.core.errors import ImageError, SettingError
from drci_ros.core.faults import FaultCode
from drci_ros.images.frame import MAX_PIXEL_COUNT

DECODER_OPTIONS = {
    # `StreamDecoder` decides which frames to drop, by the same rules for every decoder.
    "flags": "+output_corrupt",
    "max_pixels": str(MAX_PIXEL_COUNT),
    # Hardware decoders convert timestamps to their own units, which needs a time base.
    "pkt_timebase": "1/1000",
}


@dataclass(frozen=True)
class DecoderSelection:
    """Raises SettingError if `name` is unknown.

    Attributes:
        name: An FFmpeg decoder, a hardware device type, or "" for the software decoder.
    """

    name: str = ""
    thread_count: int = 1

    def __post_init__(self) -> None:
        if self.name and self.name not in hwdevices_available() and not _find_decoder(self.name):
            raise SettingError(f"decoder is {self.name!r}, which is unknown; {_format_choices()}")

    @property
    def has_few_buffers(self) -> bool:
        """Whether the decoder stalls if the tracker keeps its frames."""
        return self.name.endswith("_v4l2m2m")

    def open_decoder(self, stream_context: VideoCodecContext) -> VideoCodecContext:
        """Returns an open decoder for the stream that has `stream_context`. Raises ImageError."""
        try:
            context = self._create_named_decoder(stream_context) if self.name else stream_context
            context.options = dict(DECODER_OPTIONS)
            context.thread_count = self.thread_count
            context.thread_type = "FRAME"  # Slice threads hide H.264 errors.
            context.open()
        except (av.FFmpegError, ImageError) as error:
            cause = error.strerror if isinstance(error, av.FFmpegError) else error
            raise ImageError(
                f"the decoder {self.name or stream_context.name} cannot decode this "
                f"{stream_context.name} stream: {cause}; {_format_choices()}",
                code=FaultCode.DECODER_START_FAILED,
            ) from None
        return context

    def _create_named_decoder(self, stream_context: VideoCodecContext) -> VideoCodecContext:
        name, hwaccel = self.name, None
        if name in hwdevices_available():
            # Some device types, such as qsv, have a separate decoder for each codec.
            name = f"{stream_context.name}_{self.name}"
            if not _find_decoder(name):
                name = stream_context.name
                hwaccel = HWAccel(self.name, allow_software_fallback=False)
        context = av.CodecContext.create(name, "r", hwaccel)
        assert isinstance(context, VideoCodecContext)
        if context.codec.id != stream_context.codec.id:
            raise ImageError("it is for another codec")
        if hwaccel and not context.is_hwaccel:
            raise ImageError("this FFmpeg build does not support the codec on that device type")
        context.extradata = stream_context.extradata
        context.width, context.height = stream_context.width, stream_context.height
        return context


def _find_decoder(name: str) -> av.Codec | None:
    try:
        codec = av.Codec(name, "r")
    except UnknownCodecError:
        return None
    return codec if codec.type == "video" else None


def _format_choices() -> str:
    decoder_names = sorted(
        name
        for name in av.codecs_available
        if name.startswith(("h264_", "hevc_", "mjpeg_")) and _find_decoder(name)
    )
    names = ", ".join([*hwdevices_available(), *decoder_names])
    return f"leave decoder empty for software, or use one of {names}"
