"""Video files with the features of real recordings, from FFmpeg's encoders and muxers."""

import struct
from fractions import Fraction

import av
import numpy as np

# 20 frames at 30 Hz, then 20 at 5 Hz.
VARIABLE_RATE_TIMES = [index / 30 for index in range(20)] + [
    2 / 3 + index / 5 for index in range(20)
]


def encode_video(
    path,
    images,
    times=None,
    *,
    codec="libx264",
    audio_seconds=0,
    encoder_options=None,
    **muxer_options,
):
    """Negative `times` give an MP4 an edit list, as trimming without re-encoding does."""
    time_base = Fraction(1, 30 if times is None else 30000)
    times = times or [index / 30 for index in range(len(images))]
    with av.open(f"file:{path}", "w", container_options=muxer_options) as container:
        if images:
            video = container.add_stream(codec, 30, encoder_options)
            video.codec_context.height, video.codec_context.width = images[0].shape[:2]
            video.codec_context.time_base = time_base
        if audio_seconds:
            audio = container.add_stream("aac", 8000, layout="mono")
            samples = np.zeros((1, round(8000 * audio_seconds)), np.float32)
            silence = av.AudioFrame.from_ndarray(samples, "fltp", "mono")
            silence.sample_rate, silence.pts = 8000, 0
            container.mux([*audio.encode(silence), *audio.encode(None)])
        for image, time in zip(images, times, strict=True):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts, frame.time_base = round(time / time_base), time_base
            container.mux(video.encode(frame))
        if images:
            container.mux(video.encode(None))
    return path


def remux_in_decode_order(source_path, path, ticks_per_frame=1):
    """Copies the packets at 30 Hz with pts equal to dts, as a muxer does for a raw stream."""
    time_base = Fraction(1, 30 * ticks_per_frame)
    with av.open(str(source_path)) as source, av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(source.streams.video[0])
        stream.time_base = time_base
        for index, packet in enumerate(packet for packet in source.demux() if packet.size):
            packet.stream, packet.time_base = stream, time_base
            packet.pts = packet.dts = index * ticks_per_frame
            packet.duration = ticks_per_frame
            container.mux(packet)
    return path


def set_mp4_rotation(path, degrees, scale=65536):
    """Overwrites the track's display matrix. `degrees` is anticlockwise, as ffprobe prints it."""
    contents = bytearray(path.read_bytes())
    cosine, sine = (round(scale * function(np.radians(degrees))) for function in (np.cos, np.sin))
    struct.pack_into(">5i", contents, contents.rindex(b"tkhd") + 44, cosine, -sine, 0, sine, cosine)
    path.write_bytes(contents)
    return path
