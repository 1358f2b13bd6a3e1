"""Sends encoded video in real time as RTP (RFC 6184) on loopback."""

import re
import socket
import struct
import time
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from drci_ros.bench.chain.video import FRAME_RATE, EncodedFrame, EncodedVideo

LOOPBACK_ADDRESS = "127.0.0.1"
RTP_HEADER = struct.Struct("!BBHII")
RTP_VERSION_BITS, MARKER_BIT, PAYLOAD_TYPE, SSRC = 0x80, 0x80, 96, 1
CLOCK_RATE_HZ = 90_000
MAX_PAYLOAD_BYTES = 1400
FU_A_TYPE, FU_START_BIT, FU_END_BIT = 28, 0x80, 0x40
# About 180 Mbit/s. In one burst, a keyframe would overflow the receiver's socket buffer.
BURST_PACKET_COUNT, BURST_INTERVAL_SECONDS = 16, 0.001


class SentFrame(NamedTuple):
    """`sent_at` is the Unix time of the frame's last packet."""

    sent_at: float
    frame: EncodedFrame


class RtpSender:
    """Repeats the video's lead-in until `is_looping` is set, and then repeats its loop.

    Attributes:
        port: A free port, for the receiver to bind.
        due_at: The monotonic time of the next frame.
    """

    def __init__(self, video: EncodedVideo) -> None:
        self.port = _find_free_port_pair()
        self.due_at = time.monotonic()
        self.is_looping = False
        self.sent_frames: list[SentFrame] = []
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._sequence_numbers = count()
        self._frames = self._iterate_frames(video)

    @property
    def url(self) -> str:
        return f"rtp://{LOOPBACK_ADDRESS}:{self.port}"

    @property
    def sdp(self) -> str:
        return (
            f"v=0\nc=IN IP4 {LOOPBACK_ADDRESS}\nm=video {self.port} RTP/AVP {PAYLOAD_TYPE}\n"
            f"a=rtpmap:{PAYLOAD_TYPE} H264/{CLOCK_RATE_HZ}\n"
        )

    def close(self) -> None:
        self._socket.close()

    def send_frame(self) -> None:
        """Call it at `due_at`."""
        frame = next(self._frames)
        timestamp = round(len(self.sent_frames) * CLOCK_RATE_HZ / FRAME_RATE) % 2**32
        payloads = list(split_access_unit(frame.data))
        for number, payload in enumerate(payloads, 1):
            if number % BURST_PACKET_COUNT == 0:
                time.sleep(BURST_INTERVAL_SECONDS)
            is_last = number == len(payloads)
            fields = MARKER_BIT * is_last | PAYLOAD_TYPE, next(self._sequence_numbers) % 2**16
            packet = RTP_HEADER.pack(RTP_VERSION_BITS, *fields, timestamp, SSRC) + payload
            # Read before sending, because the receiver may preempt this process.
            if is_last:
                self.sent_frames.append(SentFrame(time.time(), frame))
            self._socket.sendto(packet, (LOOPBACK_ADDRESS, self.port))
        self.due_at += float(1 / FRAME_RATE)

    def _iterate_frames(self, video: EncodedVideo) -> Iterator[EncodedFrame]:
        while True:
            yield from video.loop if self.is_looping else video.lead_in


def split_access_unit(data: bytes) -> Iterator[bytes]:
    """Yields RTP payloads: each NAL unit whole if it fits, and otherwise as FU-A fragments."""
    for unit in re.split(b"\0\0\1", data)[1:]:
        unit = unit.rstrip(b"\0")
        if len(unit) <= MAX_PAYLOAD_BYTES:
            yield unit
            continue
        offsets = range(1, len(unit), MAX_PAYLOAD_BYTES)
        for offset in offsets:
            flags = FU_START_BIT * (offset == offsets[0]) | FU_END_BIT * (offset == offsets[-1])
            header = bytes([unit[0] & 0xE0 | FU_A_TYPE, flags | unit[0] & 0x1F])
            yield header + unit[offset : offset + MAX_PAYLOAD_BYTES]


def _find_free_port_pair() -> int:
    """Returns a free UDP port whose successor, which the receiver binds for RTCP, is free too."""
    while True:
        with (
            socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as rtp_socket,
            socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as rtcp_socket,
        ):
            rtp_socket.bind((LOOPBACK_ADDRESS, 0))
            port: int = rtp_socket.getsockname()[1]
            try:
                rtcp_socket.bind((LOOPBACK_ADDRESS, port + 1))
            except (OSError, OverflowError):
                continue
            return port
