"""Parses the `source` parameter into the arguments that open a live source with FFmpeg."""

import base64
import os
import re
import shlex
from dataclasses import dataclass, field, replace
from ipaddress import IPv4Address, IPv6Address, ip_address
from itertools import pairwise
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from drci_ros.core.errors import ImageError, SettingError
from drci_ros.core.redaction import is_pipeline, is_stream_address, redact_message, redact_source
from drci_ros.images.packets import PACKET_CODECS

URL_SCHEMES = ("rtsp", "rtsps", "udp", "rtp")
RTP_CODECS = ("h264", "h265")
# The formats that Matroska can carry. GStreamer pads rows to 4 bytes, which FFmpeg expects only
# of gray and BGR images, so the YUV formats are limited to the sizes that need no padding.
GSTREAMER_CAPS = (
    "video/x-raw,format=I420,width=[8,16384,8],height=[2,16384,2];"
    "video/x-raw,format={YUY2,UYVY},width=[2,16384,2];"
    "video/x-raw,format={BGR,GRAY8}"
)
# `identity` paces only a non-live source, which would otherwise run at full speed. Matroska
# carries each raw frame's size and timestamp.
GSTREAMER_SINK_ELEMENTS = (
    f"! identity sync=true ts-offset=-1000000000 ! videoconvert ! {GSTREAMER_CAPS} "
    "! matroskamux streamable=true ! fdsink sync=false"
)
# By default, FFmpeg probes a stream for seconds, and waits 100 ms for a lost packet.
LOW_LATENCY_OPTIONS = {"analyzeduration": "1", "fpsprobesize": "0", "max_delay": "20000"}
# A UDP receive buffer for several 4K keyframes. Linux limits it to net.core.rmem_max.
RECEIVE_BUFFER_OPTIONS = {"buffer_size": str(2**23)}


@dataclass(frozen=True)
class LiveSource:
    """A V4L2 `device`, an FFmpeg `address` or a GStreamer `pipeline`, with FFmpeg's `options`."""

    text: str = field(repr=False)
    device: str = ""
    address: str = field(default="", repr=False)
    options: dict[str, str] = field(default_factory=dict, repr=False)
    pipeline: list[str] = field(default_factory=list, repr=False)
    troubleshooting_hint: str = ""
    """Appended to the fault when no frame arrives."""
    user_option_names: tuple[str, ...] = ()
    accepts_corruption: bool = False
    """Whether to use the frames between a packet loss and the next keyframe."""

    @property
    def name(self) -> str:
        """The part of `text` that cannot contain a credential."""
        return self.device or redact_source(self.text)

    @property
    def can_have_packets(self) -> bool:
        """Whether the source may be H.264 or H.265, which is known only once it is open."""
        return bool(self.address) or self.options.get("input_format") in PACKET_CODECS

    def redact_message(self, message: str) -> str:
        """Removes the source's text and the user's options from FFmpeg's or GStreamer's message."""
        url_without_scheme = self.text.partition("://")[2]
        private_texts = (
            _list_property_values(self.pipeline) if self.pipeline else [url_without_scheme]
        )
        option_values = (self.options[name] for name in self.user_option_names)
        return redact_message(message, [*private_texts, *option_values])


def parse_live_source(text: str, options_text: str = "") -> LiveSource | None:
    """Returns None if `text` is a file or directory path, existing or not.

    Raises ImageError or SettingError.

    Args:
        options_text: The parameter `source_options`, which overrides the default options.
    """
    user_options = _parse_options(options_text)
    # This one option is for the decoder. The others are for the demuxer.
    if accepts_corruption := user_options.get("flags") in ("output_corrupt", "+output_corrupt"):
        del user_options["flags"]
    source = _parse_source_text(text.strip())
    return source and replace(
        source,
        options=LOW_LATENCY_OPTIONS | source.options | user_options,
        user_option_names=tuple(user_options),
        accepts_corruption=accepts_corruption,
    )


def _parse_options(text: str) -> dict[str, str]:
    # The message omits the text, which may contain a password.
    message = "source_options must be name=value pairs, separated by spaces, as in tls_verify=0"
    try:
        pairs = shlex.split(text)
    except ValueError as error:
        raise SettingError(f"{message}: {error}") from None
    if not all(re.match(r"\w+=.", pair) for pair in pairs):
        raise SettingError(message)
    return dict(pair.split("=", 1) for pair in pairs)


def _parse_source_text(text: str) -> LiveSource | None:
    if os.path.isfile(text) or os.path.isdir(text):
        return None
    try:
        if is_pipeline(text):
            return _parse_gstreamer_pipeline(text)
        if re.match(r"[\w+]+://", text):
            return _parse_url(text)
    except ValueError as error:
        raise ImageError(f"cannot use the source {redact_source(text)}: {error}") from None
    # A missing device is accepted, because it may be connected later.
    if re.fullmatch(r"/dev/(v4l/.+|[^/]+)", text) and (
        Path(text).is_char_device() or not os.path.exists(text)
    ):
        return LiveSource(text, device=text)
    if (name := redact_source(text)) != text or is_stream_address(text):
        raise ImageError(
            f"cannot use the source {name}: it is not an existing path, a URL of the form "
            "scheme://host:port/path, or a pipeline"
        )
    return None


def _parse_url(text: str) -> LiveSource:
    """Raises ValueError, whose message has no part of `text` but the scheme."""
    encoding_hint = "percent-encode / ? # @ [ and ] in a password, as %2F %3F %23 %40 %5B and %5D"
    # FFmpeg would use the start of such a password as the host and the port.
    if re.match(r"\w+://[^/?#]*[/?#][^=]*@", text):
        raise ValueError(encoding_hint)
    try:
        url = urlsplit(text)
        port = url.port
    except ValueError:
        raise ValueError(
            f"the host is invalid, or the port is not a number from 0 to 65535; {encoding_hint}"
        ) from None
    if url.scheme not in URL_SCHEMES:
        raise ValueError(
            f"unsupported URL scheme {url.scheme!r}; expected one of {', '.join(URL_SCHEMES)}, "
            "or a GStreamer pipeline"
        )
    address = url.scheme + text[len(url.scheme) :]
    if url.scheme.startswith("rtsp"):
        if not url.hostname:
            raise ValueError("the URL has no host")
        # Only FFmpeg 9 and later verify certificates by default.
        options = {"rtsp_flags": "prefer_tcp", "allowed_media_types": "video", "tls_verify": "1"}
        return LiveSource(text, address=address, options=RECEIVE_BUFFER_OPTIONS | options)
    if not port:
        raise ValueError(f"the URL has no port; expected the form {url.scheme}://0.0.0.0:5600")
    try:
        host = ip_address((url.hostname or "0.0.0.0").replace("localhost", "127.0.0.1"))
    except ValueError:
        raise ValueError("the host must be an IP address or localhost") from None
    # Without localaddr, FFmpeg binds to every interface, regardless of the host.
    options = RECEIVE_BUFFER_OPTIONS | ({} if host.is_multicast else {"localaddr": str(host)})
    if url.scheme == "udp":
        hint = "udp:// expects MPEG-TS; for RTP, as on port 5600, use rtp://"
        options |= {"overrun_nonfatal": "1"}
    else:
        address, hint = _build_sdp_address(host, port, parse_qs(url.query))
        options |= {"protocol_whitelist": "data,rtp,udp"}
    hint += "; the host must be a local address, or 0.0.0.0"
    return LiveSource(text, address=address, options=options, troubleshooting_hint=hint)


def _build_sdp_address(
    host: IPv4Address | IPv6Address, port: int, query: dict[str, list[str]]
) -> tuple[str, str]:
    """Returns an SDP data URL (RTP does not identify its codec) and a troubleshooting hint."""
    codec, payload = query.pop("codec", ["h264"])[0], query.pop("payload", ["96"])[0]
    if query or codec not in RTP_CODECS or payload not in map(str, range(96, 128)):
        raise ValueError(
            f"rtp:// accepts only codec={' or '.join(RTP_CODECS)}, and payload=96 to 127"
        )
    sdp = (
        f"v=0\nc=IN IP{host.version} {host}\nm=video {port} RTP/AVP {payload}\n"
        f"a=rtpmap:{payload} {codec.upper()}/90000\n"
    )
    address = f"data:application/sdp;base64,{base64.b64encode(sdp.encode()).decode()}"
    return address, f"rtp:// expects {codec} with payload type {payload}; for MPEG-TS, use udp://"


def _parse_gstreamer_pipeline(text: str) -> LiveSource:
    # Pipelines written for OpenCV end in an appsink, which GSTREAMER_SINK_ELEMENTS replaces.
    words = shlex.split(re.sub(r"!\s*appsink\b[^!]*$", "", text))
    return LiveSource(text, pipeline=[*words, *GSTREAMER_SINK_ELEMENTS.split()])


def _list_property_values(pipeline: list[str]) -> list[str]:
    """Returns the user's text in `pipeline`, without the names of elements, caps and properties."""
    user_words = pipeline[: -len(GSTREAMER_SINK_ELEMENTS.split())]
    return [
        re.sub(r"^[\w-]+=", "", word)
        for previous_word, word in pairwise(["!", *user_words])
        if previous_word != "!" or not re.fullmatch(r"[\w-]+|(video|image)/.*", word)
    ]
