"""Sends encoded packets over UDP through FFmpeg's RTP or MPEG-TS muxer, and drops datagrams."""

import itertools
import socket
import threading
from fractions import Fraction

import av

FRAME_RATE = 200
DATAGRAM_BYTES = 188
MUXER_OPTIONS = {
    "rtp": {"rtpflags": "skip_rtcp"},
    # With PES lengths, as from GStreamer, the demuxer does not report the loss of a whole frame.
    "mpegts": {"omit_video_pes_length": "0"},
}


class LossySender:
    """Loops `packets` from a thread until `close`, and drops every `drop_interval`-th datagram."""

    def __init__(self, packets, format_name, port, drop_interval):
        self.dropped_count = 0
        self._address = "127.0.0.1", port
        self._drop_interval = drop_interval
        self._datagram_count = 0
        self._socket = socket.socket(type=socket.SOCK_DGRAM)
        self._stop_event = threading.Event()
        self._thread = threading.Thread(target=self._send_packets, args=[packets, format_name])
        self._thread.start()

    def write(self, datagram):
        """Called by the muxer."""
        self._datagram_count += 1
        if self._datagram_count % self._drop_interval:
            self._socket.sendto(datagram, self._address)
        else:
            self.dropped_count += 1

    def close(self):
        self._stop_event.set()
        self._thread.join()
        self._socket.close()

    def _send_packets(self, packets, format_name):
        options = MUXER_OPTIONS[format_name]
        with av.open(self, "w", format_name, options, buffer_size=DATAGRAM_BYTES) as container:
            codec_name = packets[0].codec.replace("h265", "hevc")
            stream = container.add_mux_stream(codec_name, width=160, height=96)
            for index, video_packet in enumerate(itertools.cycle(packets)):
                if self._stop_event.wait(1 / FRAME_RATE):
                    return
                packet = av.Packet(video_packet.data)
                packet.stream, packet.time_base = stream, Fraction(1, FRAME_RATE)
                packet.pts = packet.dts = index
                container.mux(packet)
