"""Tells the ground station where to receive the video."""

from drci_ros.mavlink.tracker_snapshot import TrackerSnapshot
from drci_ros.mavlink.video_url import VideoAddress
from drci_ros.vehicle.dialect import MavlinkMessage, SendCallback, mav

STREAM_ID = 1
STREAM_NAME = b"Tracker input"
STREAM_TYPES = {
    "rtsp": mav.VIDEO_STREAM_TYPE_RTSP,
    "rtp": mav.VIDEO_STREAM_TYPE_RTPUDP,
    "udp": mav.VIDEO_STREAM_TYPE_MPEG_TS,
}
ENCODINGS = {
    "": mav.VIDEO_STREAM_ENCODING_UNKNOWN,
    "h264": mav.VIDEO_STREAM_ENCODING_H264,
    "h265": mav.VIDEO_STREAM_ENCODING_H265,
}


class VideoStreamReporter:
    """Builds VIDEO_STREAM_INFORMATION and VIDEO_STREAM_STATUS.

    QGroundControl takes the aspect ratio from them, and shows a square image for an unknown size.
    It also stops its requests after a few seconds. A reply therefore waits for the first image.
    """

    def __init__(
        self, address: VideoAddress, snapshot: TrackerSnapshot, send_message: SendCallback
    ) -> None:
        self._address = address
        self._snapshot = snapshot
        self._send_message = send_message
        self._was_requested = False
        self._reported_size = (0, 0)

    def build_reply(self, message_id: int) -> MavlinkMessage | None:
        """Returns None while the image size is unknown. `run_cycle` then sends the reply later."""
        self._was_requested = True
        if not all(self._snapshot.image_size):
            return None
        if message_id == mav.MAVLINK_MSG_ID_VIDEO_STREAM_STATUS:
            return self._build_status()
        return self._build_information()

    def run_cycle(self) -> None:
        """Sends a postponed reply, and reports a change of the image size."""
        size = self._snapshot.image_size
        if self._was_requested and size != self._reported_size and all(size):
            has_reported = all(self._reported_size)
            self._reported_size = size
            self._send_message(self._build_status() if has_reported else self._build_information())

    def _build_information(self) -> MavlinkMessage:
        self._reported_size = self._snapshot.image_size
        return mav.MAVLink_video_stream_information_message(
            **self._get_common_fields(),
            count=1,
            type=STREAM_TYPES[self._address.scheme],
            name=STREAM_NAME,
            uri=self._address.uri.encode(),
            encoding=ENCODINGS[self._address.codec],
        )

    def _build_status(self) -> MavlinkMessage:
        return mav.MAVLink_video_stream_status_message(**self._get_common_fields())

    def _get_common_fields(self) -> dict[str, int]:
        # The frame rate, bit rate and field of view of the downlink are unknown.
        return dict.fromkeys(("framerate", "bitrate", "rotation", "hfov"), 0) | {
            "stream_id": STREAM_ID,
            "flags": mav.VIDEO_STREAM_STATUS_FLAGS_RUNNING,
            **self._snapshot.get_resolution_fields(),
        }
