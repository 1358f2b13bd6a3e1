"""The ground station's video address, parsed from the `video_stream_url` setting.

Launch files import this module, so it must not import pymavlink.
"""

import re
from typing import NamedTuple

from drci_ros.core.errors import SettingError

# The `uri` field of VIDEO_STREAM_INFORMATION has 160 bytes, including the terminator.
MAX_URI_LENGTH = 159
# An allowlist, because some cameras take the password in the path, as in /user=a&password=b.
RTSP_PATTERN = re.compile(
    r"rtsp://(?!0\.0\.0\.0\b)[a-z\d.-]+(?::(?P<port>\d{1,5}))?(?:/[\w./~-]*|/stream=\d)?",
    re.ASCII | re.IGNORECASE,
)
UDP_PATTERN = re.compile(
    r"(?:udp|(?P<rtp>rtp))://0\.0\.0\.0:(?P<port>\d{1,5})(?(rtp)(?:\?codec=(?P<codec>h26[45]))?)",
    re.ASCII,
)


class VideoAddress(NamedTuple):
    scheme: str
    uri: str
    """The RTSP URL, or the number of the UDP port on which the ground station listens."""
    codec: str = ""


def parse_video_url(url: str) -> VideoAddress | None:
    """Returns None if `url` is empty. Raises SettingError, which omits `url` in case of secrets."""
    if not url:
        return None
    if match := RTSP_PATTERN.fullmatch(url):
        address = VideoAddress("rtsp", "rtsp" + url[len("rtsp") :])
    elif match := UDP_PATTERN.fullmatch(url):
        codec = match["codec"] or ("h264" if match["rtp"] else "")
        address = VideoAddress(match["rtp"] or "udp", match["port"], codec)
    else:
        raise SettingError(
            "video_stream_url must be rtsp://HOST[:PORT]/PATH, rtp://0.0.0.0:PORT[?codec=h265] or "
            "udp://0.0.0.0:PORT. MAVLink is not encrypted, so an RTSP URL must have no user, "
            "password or query; enter such a URL in the ground station instead"
        )
    if match["port"] and not 0 < int(match["port"]) < 2**16:
        raise SettingError("video_stream_url has an invalid port; expected 1 to 65535")
    if len(address.uri) > MAX_URI_LENGTH:
        raise SettingError(
            f"video_stream_url has {len(url)} characters; expected at most {MAX_URI_LENGTH}"
        )
    return address
