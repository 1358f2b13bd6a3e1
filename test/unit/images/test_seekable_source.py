import os

import av
import numpy as np
import pytest
from support.builders.files import write_images
from support.builders.video_packets import build_panning_images
from support.builders.videos import (
    VARIABLE_RATE_TIMES,
    encode_video,
    remux_in_decode_order,
    set_mp4_rotation,
)

from drci_ros.core.errors import ImageError
from drci_ros.images.seekable_source import SeekableSource
from drci_ros.images.video import open_frame_source
from drci_ros.images.video_file import VideoFile
from drci_ros.images.video_index import PacketTable, VideoIndex

IMAGES = build_panning_images(40)
B_FRAMES = "keyint=10:scenecut=0:bframes=3:b-adapt=0"
OPEN_GOP = f"{B_FRAMES}:open-gop=1"
NO_B_FRAMES = "keyint=10:scenecut=0:bframes=0"


def encode_h264(path, parameters=B_FRAMES, times=None, **options):
    return encode_video(path, IMAGES, times, encoder_options={"x264-params": parameters}, **options)


def summarise_frames(indexed_frames):
    return [(index, time, frame.compute_checksum()) for index, time, frame in indexed_frames]


def assert_seeks_match_sequential_read(path):
    """Returns the number of frames."""
    timed_frames = enumerate(open_frame_source(path).read_timed_frames())
    expected = summarise_frames((index, time, frame) for index, (frame, time) in timed_frames)
    source = SeekableSource(open_frame_source(path))
    assert summarise_frames(source.read_from(0)) == expected
    assert source.times.tolist() == [time for _, time, _ in expected]
    # Around the keyframes, which are ten frames apart.
    for index in (index for index in range(len(expected)) if index % 10 in (0, 1, 5, 8, 9)):
        assert summarise_frames([next(source.read_from(index))]) == [expected[index]]
    assert summarise_frames(source.read_from(18)) == expected[18:]
    return len(expected)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".ts", ".flv", ".h264"])
@pytest.mark.parametrize("parameters", [NO_B_FRAMES, B_FRAMES, OPEN_GOP])
def test_seek_matches_sequential_read(tmp_path, suffix, parameters):
    path = encode_h264(tmp_path / f"flight{suffix}", parameters)
    assert assert_seeks_match_sequential_read(path) == 40


@pytest.mark.parametrize("parameters", ["keyint=infinite", f"{NO_B_FRAMES}:intra-refresh=1"])
def test_seek_without_later_idr_frames(tmp_path, parameters):
    assert assert_seeks_match_sequential_read(encode_h264(tmp_path / "a.mp4", parameters)) == 40


@pytest.mark.parametrize(
    ("suffix", "codec", "encoder_options"),
    [
        (".mov", "libx265", {"x265-params": f"{OPEN_GOP}:min-keyint=10:log-level=none"}),
        (".webm", "libvpx", {"g": "10"}),
        (".mpg", "mpeg2video", {"g": "10", "bf": "2"}),
        (".avi", "mpeg4", {"g": "10", "bf": "2"}),
        (".wmv", "wmv2", {"g": "10"}),
    ],
)
def test_seek_in_other_codecs(tmp_path, suffix, codec, encoder_options):
    path = tmp_path / f"flight{suffix}"
    encode_video(path, IMAGES, codec=codec, encoder_options=encoder_options)
    assert assert_seeks_match_sequential_read(path) == 40


def test_seek_with_variable_frame_rate_audio_and_rotation(tmp_path):
    path = encode_h264(tmp_path / "a.mkv", times=VARIABLE_RATE_TIMES, audio_seconds=5)
    assert assert_seeks_match_sequential_read(path) == 40
    path = set_mp4_rotation(encode_h264(tmp_path / "a.mp4", times=VARIABLE_RATE_TIMES), 90)
    assert assert_seeks_match_sequential_read(path) == 40


def test_seek_with_edit_list(tmp_path):
    path = encode_h264(tmp_path / "a.mp4", times=[(index - 12) / 30 for index in range(40)])
    assert assert_seeks_match_sequential_read(path) == 28


def test_seek_in_joined_transport_streams(tmp_path):
    path = encode_h264(tmp_path / "a.ts")
    path.write_bytes(path.read_bytes() * 2)
    assert assert_seeks_match_sequential_read(path) == 80


def test_seek_in_recording_that_starts_between_keyframes(tmp_path):
    path = encode_h264(tmp_path / "a.ts", NO_B_FRAMES)
    with av.open(str(path)) as container:
        offsets = [packet.pos for packet in container.demux()]
    path.write_bytes(path.read_bytes()[offsets[4] :])
    assert assert_seeks_match_sequential_read(path) == 30


def test_seek_with_timestamps_in_decode_order(tmp_path):
    path = remux_in_decode_order(encode_h264(tmp_path / "a.h264"), tmp_path / "a.mp4")
    assert assert_seeks_match_sequential_read(path) == 40


def test_seek_in_image_directory(tmp_path):
    assert assert_seeks_match_sequential_read(write_images(tmp_path / "in", IMAGES[:20])) == 20


@pytest.mark.parametrize(
    ("name", "parameters"),
    [("a.mp4", OPEN_GOP), ("a.mkv", B_FRAMES), ("a.ts", B_FRAMES), ("a.h264", NO_B_FRAMES)],
)
def test_common_videos_are_indexed_without_decoding(tmp_path, name, parameters):
    table = PacketTable(VideoFile(encode_h264(tmp_path / name, parameters)))
    assert VideoIndex.from_timestamps(table).find_keyframe_index(27) == 20


@pytest.mark.parametrize("packet_index", [14, 20, 23])
@pytest.mark.parametrize("parameters", [NO_B_FRAMES, B_FRAMES])
def test_corrupt_packet_does_not_shift_later_frames(tmp_path, packet_index, parameters):
    path = encode_h264(tmp_path / "a.mp4", parameters)
    intact_frames = summarise_frames(SeekableSource(VideoFile(path)).read_from(0))
    with av.open(str(path)) as container:
        offset = list(container.demux())[packet_index].pos
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xff" * 16)
    source, warnings = SeekableSource(VideoFile(path)), []
    frames = summarise_frames(source.read_from(0, warnings.append))
    assert f"{40 - len(frames)} of its frames cannot be decoded" in warnings[0]
    assert frames[-10:] == intact_frames[-10:]
    assert summarise_frames(source.read_range(range(35), warnings.append)) == frames[:-5]
    assert warnings == 2 * warnings[:1]
    for frame in frames:
        assert summarise_frames([next(source.read_from(frame[0]))]) == [frame]


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_seek_in_truncated_video(tmp_path, suffix):
    options = {"movflags": "faststart"} if suffix == ".mp4" else {}
    path = encode_h264(tmp_path / f"a{suffix}", NO_B_FRAMES, **options)
    os.truncate(path, path.stat().st_size * 2 // 3)
    source, warnings = SeekableSource(VideoFile(path)), []
    frames = summarise_frames(source.read_from(0, warnings.append))
    assert "may be truncated" in warnings[0]
    assert summarise_frames(source.read_from(13)) == frames[13:]


@pytest.mark.parametrize("suffix", [".mp4", ".ts", ".h264"])
@pytest.mark.parametrize("seed", range(4))
def test_random_corruption_keeps_indices_consistent(tmp_path, suffix, seed):
    path = encode_h264(tmp_path / f"a{suffix}")
    contents = np.fromfile(path, np.uint8)
    offset = np.random.default_rng(seed).integers(len(contents) // 4, len(contents) // 2)
    contents[offset : offset + 600] = 0
    contents.tofile(path)
    source = SeekableSource(VideoFile(path))
    frames = summarise_frames(source.read_from(0))
    assert summarise_frames(source.read_from(frames[-5][0])) == frames[-5:]


def test_video_without_frames_raises_image_error(tmp_path):
    (tmp_path / "empty.y4m").write_text("YUV4MPEG2 W16 H16 F30:1\n")
    with pytest.raises(ImageError, match="none of its frames"):
        SeekableSource(VideoFile(tmp_path / "empty.y4m")).find_keyframe_index(0)
