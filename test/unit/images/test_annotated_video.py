from fractions import Fraction

import av
import numpy as np
import pytest
from support.builders.annotated_videos import (
    BGR_COLOUR,
    TONE_START_SECONDS,
    write_annotated,
    write_source,
)
from support.builders.videos import set_mp4_rotation

from drci_ros.images.video_file import VideoFile
from drci_ros.tracking.drawing import FOUND_COLOUR


def measure_audio(path):
    """Returns the start of the tone and the end of the audio, relative to the first frame."""
    with av.open(str(path)) as container:
        origin = 0 if path.suffix == ".avi" else next(container.decode(video=0)).time
    with av.open(str(path)) as container:
        frames = list(container.decode(audio=0))
    is_loud = np.concatenate([abs(frame.to_ndarray()[0]) > 0.1 for frame in frames])
    return np.array([is_loud.argmax(), len(is_loud)]) / frames[0].rate + frames[0].time - origin


@pytest.mark.parametrize("frame_range", [range(20), range(7, 16)])
@pytest.mark.parametrize(
    ("source_name", "audio", "suffix"),
    [
        *(("a.mp4", ("aac", 44100, "stereo"), name) for name in (".mp4", ".mov", ".mkv", ".avi")),
        ("a.mkv", ("aac", 48000, "mono"), ".mp4"),
        ("a.mov", ("pcm_s16le", 96000, "stereo"), ".mp4"),
        ("a.avi", ("pcm_mulaw", 8000, "mono"), ".mp4"),
        ("a.ts", ("ac3", 48000, "5.1(side)"), ".mp4"),
        ("a.mkv", ("libopus", 48000, "stereo"), ".mp4"),
    ],
)
def test_audio_is_aac_and_synchronised(tmp_path, source_name, audio, suffix, frame_range):
    source_path = write_source(tmp_path / source_name, audio)
    path = write_annotated(source_path, tmp_path / f"out{suffix}", frame_range)
    tone_seconds, end_seconds = measure_audio(path)
    assert tone_seconds == pytest.approx(TONE_START_SECONDS - frame_range.start / 10, abs=0.025)
    assert end_seconds == pytest.approx(len(frame_range) / 10, abs=0.07)
    with av.open(str(path)) as container:
        assert [stream.codec_context.name for stream in container.streams] == ["h264", "aac"]
    times = [seconds for _, seconds in VideoFile(path).read_timed_frames()]
    assert times == pytest.approx(np.arange(len(frame_range)) / 10, abs=0.002)


@pytest.mark.parametrize("degrees", [0, 90])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"matrix": 5},
        {"colour_range": 2},
        {"pixel_format": "yuv444p", "size": (161, 127)},
        {"pixel_format": "yuv420p10le"},
    ],
)
def test_video_is_upright_fast_start_yuv420p_with_source_colours(tmp_path, options, degrees):
    source_path = set_mp4_rotation(write_source(tmp_path / "a.mp4", **options), degrees)
    path = write_annotated(source_path, tmp_path / "out.mp4", range(2))
    contents = path.read_bytes()
    assert contents.index(b"moov") < contents.index(b"mdat")
    with av.open(str(path)) as container:
        assert next(container.decode(video=0)).format.name == "yuv420p"
    first_image, second_image = (frame.to_bgr().astype(int) for frame in VideoFile(path))
    width, height = VideoFile(source_path).size
    assert first_image.shape[:2] == (height + height % 2, width + width % 2)
    assert first_image[-1, -1] == pytest.approx(BGR_COLOUR, abs=5)
    assert first_image[70, 70] == pytest.approx(FOUND_COLOUR, abs=40)
    # Only the frame index and the time differ.
    assert abs(first_image - second_image)[20:45].max() > 100


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize(("degrees", "expected"), [(0, Fraction(4, 3)), (90, Fraction(3, 4))])
def test_sample_aspect_ratio_is_kept(tmp_path, suffix, degrees, expected):
    source_path = write_source(tmp_path / "a.mp4", sample_aspect_ratio=Fraction(4, 3))
    set_mp4_rotation(source_path, degrees)
    path = write_annotated(source_path, tmp_path / f"out{suffix}", range(2))
    with av.open(str(path)) as container:
        assert container.streams.video[0].sample_aspect_ratio == pytest.approx(expected, abs=0.01)


def test_corrupt_audio_packets_are_reported(tmp_path):
    source_path, warnings = write_source(tmp_path / "a.mkv", ("ac3", 48000, "mono")), []
    write_annotated(source_path, tmp_path / "out.mp4", warn=warnings.append)
    assert not warnings
    with av.open(str(source_path)) as container:
        packet = bytes(list(container.demux(audio=0))[-3])
    source_path.write_bytes(source_path.read_bytes().replace(packet, bytes(len(packet))))
    write_annotated(source_path, tmp_path / "out.mp4", warn=warnings.append)
    [warning] = warnings
    assert f"audio packets of {source_path} cannot be decoded" in warning
