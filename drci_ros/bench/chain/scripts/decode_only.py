"""Decodes an RTP stream on one thread, and writes one byte to standard output for each frame."""

import os
import sys

import av

LOW_LATENCY_OPTIONS = {"analyzeduration": "1", "fpsprobesize": "0", "max_delay": "20000"}


def decode_stream(sdp_path: str) -> None:
    options = {
        "protocol_whitelist": "file,rtp,udp",
        "localaddr": "127.0.0.1",
        "buffer_size": "8388608",
    }
    with av.open(sdp_path, options=options | LOW_LATENCY_OPTIONS) as container:
        container.streams.video[0].codec_context.thread_count = 1
        for _ in container.decode(video=0):
            os.write(sys.stdout.fileno(), b".")


if __name__ == "__main__":
    decode_stream(*sys.argv[1:])
