"""Videos of one colour with a tone, and their annotated copies."""

from fractions import Fraction

import av
import numpy as np

from drci_ros.core.boxes import Box
from drci_ros.images.video import open_video_writer
from drci_ros.images.video_file import VideoFile
from drci_ros.tracking.drawing import annotate_frame
from drci_ros.tracking.result import Result

RESULT = Result(Box(40, 70, 60, 40), 1.0, True)
BGR_COLOUR = (40, 90, 200)
TONE_START_SECONDS = 1.2


def write_source(
    path,
    audio=None,
    *,
    size=(160, 128),
    pixel_format="yuv420p",
    matrix=1,
    colour_range=1,
    sample_aspect_ratio=Fraction(1),
):
    """Writes 2 s of one colour. `audio` is a codec, a sample rate and a layout, with one tone."""
    with av.open(str(path), "w") as container:
        video = container.add_stream("libx264", 10, {"preset": "veryfast"})
        encoder = video.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = *size, pixel_format
        encoder.colorspace, encoder.color_range = matrix, colour_range
        encoder.sample_aspect_ratio = sample_aspect_ratio
        if audio:
            codec, rate, layout = audio
            stream = container.add_stream(codec, rate, layout=layout)
            times = np.arange(2 * rate) / rate
            tone = 0.3 * np.sin(2 * np.pi * 1000 * times) * (times >= TONE_START_SECONDS)
            samples = np.tile(tone, (av.AudioLayout(layout).nb_channels, 1)).astype(np.float32)
            frame = av.AudioFrame.from_ndarray(samples, "fltp", layout)
            frame.sample_rate, frame.pts, frame.time_base = rate, 0, Fraction(1, rate)
            container.mux([*stream.encode(frame), *stream.encode(None)])
        image = np.full((size[1], size[0], 3), BGR_COLOUR, np.uint8)
        for index in range(20):
            frame = av.VideoFrame.from_ndarray(image, "bgr24").reformat(
                format=pixel_format, dst_colorspace=matrix, dst_color_range=colour_range
            )
            frame.pts, frame.time_base = index, Fraction(1, 10)
            container.mux(video.encode(frame))
        container.mux(video.encode(None))
    return path


def write_source_with_unknown_audio(path):
    """`path` must be a Matroska file, which names its codecs with strings."""
    contents = write_source(path, ("ac3", 48000, "mono")).read_bytes()
    path.write_bytes(contents.replace(b"A_AC3", b"A_XYZ"))
    return path


def write_annotated(source_path, path, frame_range=range(20), warn=lambda _: None):
    source = VideoFile(source_path)
    with open_video_writer(path, source.frame_rate, source, warn) as write_frame:
        for index, (frame, seconds) in enumerate(source.read_timed_frames()):
            if index in frame_range:
                write_frame(annotate_frame(frame, RESULT, index, seconds), seconds)
    return path
