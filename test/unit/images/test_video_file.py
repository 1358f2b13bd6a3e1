import os
import pickle
import socket
from contextlib import suppress

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.builders.synthetic_clips import create_synthetic_clip
from support.builders.videos import (
    VARIABLE_RATE_TIMES,
    encode_video,
    remux_in_decode_order,
    set_mp4_rotation,
)

from drci_ros.core.errors import ImageError, OutputError
from drci_ros.images.video import open_video_writer
from drci_ros.images.video_file import VideoFile

IMAGES, _ = create_synthetic_clip(0, 40)
CONSTANT_RATE_TIMES = [index / 30 for index in range(40)]


def read_times_and_warnings(path):
    warnings = []
    return [time for _, time in VideoFile(path).read_timed_frames(warnings.append)], warnings


def assert_shows_image(frame, image):
    assert cv2.PSNR(frame.to_bgr(), image) > 28


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".mov", ".ts", ".flv", ".h264"])
def test_complete_video_has_every_frame_and_no_warning(tmp_path, suffix):
    video = VideoFile(encode_video(tmp_path / f"flight{suffix}", IMAGES))
    video = pickle.loads(pickle.dumps(video))
    times, warnings = read_times_and_warnings(video.path)
    assert (times, warnings) == (pytest.approx(CONSTANT_RATE_TIMES, abs=0.002), [])
    assert (video.size, video.frame_rate) == ((160, 128), pytest.approx(30, abs=0.5))
    for frame, index in zip(video.read_frames([3, 3, 39]), [3, 3, 39], strict=True):
        assert_shows_image(frame, IMAGES[index])
    with pytest.raises(ImageError, match="ends before frame 41"):
        list(video.read_frames([40]))


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
@pytest.mark.parametrize("audio_seconds", [0, 8])
def test_variable_frame_rate_is_preserved(tmp_path, suffix, audio_seconds):
    path = tmp_path / f"flight{suffix}"
    encode_video(path, IMAGES, VARIABLE_RATE_TIMES, audio_seconds=audio_seconds)
    assert read_times_and_warnings(path) == (pytest.approx(VARIABLE_RATE_TIMES, abs=0.002), [])


def test_edit_list_removes_frames_without_warning(tmp_path):
    times = [(index - 12) / 30 for index in range(40)]
    video = VideoFile(encode_video(tmp_path / "trimmed.mp4", IMAGES, times))
    assert read_times_and_warnings(video.path) == (pytest.approx(times[12:], abs=0.002), [])
    assert video.frame_count == 28
    assert_shows_image(next(iter(video)), IMAGES[12])


def test_times_increase_across_timestamp_reset(tmp_path):
    path = encode_video(tmp_path / "joined.ts", IMAGES[:20])
    path.write_bytes(path.read_bytes() * 2)
    assert read_times_and_warnings(path) == (pytest.approx(CONSTANT_RATE_TIMES, abs=0.002), [])


def test_b_frames_with_timestamps_in_decode_order_keep_the_frame_rate(tmp_path):
    path = remux_in_decode_order(encode_video(tmp_path / "raw.h264", IMAGES), tmp_path / "copy.mp4")
    times, warnings = read_times_and_warnings(path)
    assert (np.diff(times[5:]), warnings) == (pytest.approx(1 / 30), [])


def test_tick_rate_of_avi_is_not_its_frame_rate(tmp_path):
    source_path = encode_video(tmp_path / "raw.h264", IMAGES)
    video = VideoFile(remux_in_decode_order(source_path, tmp_path / "copy.avi", ticks_per_frame=20))
    assert (video.frame_rate, video.frame_count) == (30, 40)


@pytest.mark.parametrize("degrees", [-90, 90, 180])
def test_display_matrix_is_applied(tmp_path, degrees):
    video = VideoFile(set_mp4_rotation(encode_video(tmp_path / "phone.mp4", IMAGES[:3]), degrees))
    upright_image = np.rot90(IMAGES[2], degrees // 90).copy()
    assert video.size == upright_image.shape[1::-1]
    assert_shows_image(list(video)[2], upright_image)


def test_singular_display_matrix_is_ignored(tmp_path):
    path = set_mp4_rotation(encode_video(tmp_path / "phone.mp4", IMAGES[:1]), 0, scale=0)
    assert_shows_image(next(iter(VideoFile(path))), IMAGES[0])


@pytest.mark.parametrize(
    ("suffix", "codec"),
    [(".webm", "libvpx"), (".wmv", "wmv2"), (".mpg", "mpeg2video"), (".mov", "libx265")],
)
def test_other_codecs_have_every_frame_and_no_warning(tmp_path, suffix, codec):
    path = encode_video(tmp_path / f"flight{suffix}", IMAGES[:8], codec=codec)
    assert read_times_and_warnings(path) == (pytest.approx(CONSTANT_RATE_TIMES[:8], abs=0.002), [])


@pytest.mark.parametrize(
    ("suffix", "options"), [(".mp4", {"movflags": "faststart"}), (".mkv", {}), (".avi", {})]
)
def test_truncated_video_warns(tmp_path, suffix, options):
    path = encode_video(tmp_path / f"flight{suffix}", IMAGES, codec="mpeg4", **options)
    os.truncate(path, path.stat().st_size * 2 // 3)
    times, (warning,) = read_times_and_warnings(path)
    assert 0 < len(times) < 40
    assert "declares 1.33 s" in warning


def test_corrupt_frame_is_skipped_unless_frames_are_indexed(tmp_path):
    path = encode_video(tmp_path / "flight.mp4", IMAGES, codec="mpeg4")
    start_code = b"\0\0\1\xb6"
    parts = path.read_bytes().split(start_code)
    path.write_bytes(start_code.join(parts[:20]) + b"\xff" * 4 + start_code.join(parts[20:]))
    times, (warning,) = read_times_and_warnings(path)
    assert (len(times), times[-1]) == (39, pytest.approx(39 / 30))
    assert "1 of its frames cannot be decoded" in warning
    with pytest.raises(ImageError, match="is corrupt"):
        list(VideoFile(path).read_frames([30]))


def test_unusable_file_error_names_cause(tmp_path):
    with pytest.raises(ImageError, match=r"audio\.mp4 has no video stream"):
        VideoFile(encode_video(tmp_path / "audio.mp4", [], audio_seconds=1))
    os.mkfifo(tmp_path / "pipe.mp4")
    with pytest.raises(ImageError, match="not a regular file"):
        VideoFile(tmp_path / "pipe.mp4")
    (tmp_path / "wide.y4m").write_text("YUV4MPEG2 W20000 H16 F30:1\n")
    with pytest.raises(ImageError, match="20000x16; the limits are"):
        VideoFile(tmp_path / "wide.y4m")
    (tmp_path / "empty.y4m").write_text("YUV4MPEG2 W16 H16 F30:1\n")
    with pytest.raises(ImageError, match="none of its frames"):
        list(VideoFile(tmp_path / "empty.y4m"))


def test_metadata_need_not_be_utf8(tmp_path):
    path = encode_video(tmp_path / "flight.avi", IMAGES[:3])
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe9\xff\xfe"))
    assert len(list(VideoFile(path))) == 3


def test_playlist_opens_no_other_file_or_socket(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode_video(tmp_path / "other.ts", IMAGES[:3])
    hls = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
    with socket.create_server(("127.0.0.1", 0)) as server:
        for name, text in [
            ("concat.mp4", "ffconcat version 1.0\nfile other.ts\n"),
            ("local.m3u8", hls.format(tmp_path / "other.ts")),
            ("remote.m3u8", hls.format(f"http://127.0.0.1:{server.getsockname()[1]}/other.ts")),
        ]:
            (tmp_path / name).write_text(text)
            with pytest.raises(ImageError, match="not a video file"):
                VideoFile(tmp_path / name)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.fixture(scope="module", params=[".mp4", ".mkv", ".avi", ".ts"])
def short_video_path(request, tmp_path_factory):
    return encode_video(tmp_path_factory.mktemp("video") / f"short{request.param}", IMAGES[:6])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.integers(-1000, 1000), st.integers(0, 255)), max_size=30))
def test_corrupted_video_raises_only_image_error(short_video_path, changes):
    contents = bytearray(short_video_path.read_bytes())
    for offset, value in changes:
        contents[offset] = value
    path = short_video_path.with_name("corrupted")
    path.write_bytes(contents)
    with suppress(ImageError):
        times, _ = read_times_and_warnings(path)
        assert times == sorted(times)


@pytest.mark.parametrize("name", ["a.mp4", "tcp:1.MKV", "caf\udce9.mov", "100%d.avi"])
@pytest.mark.parametrize("times", [None, VARIABLE_RATE_TIMES])
def test_written_video_keeps_images_and_times(tmp_path, monkeypatch, name, times):
    monkeypatch.chdir(tmp_path)
    path = (tmp_path / name).relative_to(tmp_path)
    with open_video_writer(path, 30) as write_image:
        for index, image in enumerate(IMAGES):
            write_image(image, times and 1.7e9 + times[index])
    expected_times = pytest.approx(times or CONSTANT_RATE_TIMES, abs=0.002)
    assert read_times_and_warnings(path) == (expected_times, [])
    assert_shows_image(list(VideoFile(path))[-1], IMAGES[-1])


def test_writer_accepts_odd_sizes_new_sizes_and_irregular_times(tmp_path):
    with open_video_writer(tmp_path / "odd.mp4", 10) as write_image:
        write_image(IMAGES[0][:127, :159], 5)
        for time in (5, 1, 1.5):
            write_image(IMAGES[1], time)
    assert read_times_and_warnings(tmp_path / "odd.mp4") == (pytest.approx([0, 0.1, 0.2, 0.7]), [])
    assert_shows_image(next(iter(VideoFile(tmp_path / "odd.mp4"))), IMAGES[0])


def test_encoder_failure_leaves_no_file(tmp_path):
    with (
        pytest.raises(OutputError, match=r"cannot write .*wide\.mp4"),
        open_video_writer(tmp_path / "wide.mp4", 30) as write_image,
    ):
        write_image(np.zeros((2, 40000, 3), np.uint8))
    assert not list(tmp_path.iterdir())
