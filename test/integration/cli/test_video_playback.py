"""Annotated videos in Chromium."""

import base64

import numpy as np
import pytest
from support.builders.annotated_videos import BGR_COLOUR, write_annotated, write_source
from support.harnesses.browser import browser  # noqa: F401

from drci_ros.images.video import open_video_writer

PLAY_SCRIPT = """async (url) => {
  const video = Object.assign(document.createElement("video"), { src: url, muted: true });
  await new Promise((resolve, reject) => {
    video.onended = resolve;
    video.onerror = () => reject(new Error(video.error.message));
    video.play();
  });
  const context = new OffscreenCanvas(video.videoWidth, video.videoHeight).getContext("2d");
  context.drawImage(video, 0, 0);
  const [red, green, blue] = context.getImageData(140, 110, 1, 1).data;
  return [video.duration, video.webkitAudioDecodedByteCount, [blue, green, red]];
}"""


@pytest.fixture
def play_video(browser):  # noqa: F811
    """Returns a function that gives a file's duration, decoded audio bytes and last colour."""
    page = browser.new_page()
    yield lambda path: page.evaluate(
        PLAY_SCRIPT, f"data:video/mp4;base64,{base64.b64encode(path.read_bytes()).decode()}"
    )
    page.close()


@pytest.mark.parametrize("audio", [("aac", 44100, "stereo"), ("pcm_s16le", 96000, "stereo")])
def test_range_plays_with_audio_and_source_colour(tmp_path, play_video, audio):
    source_path = write_source(tmp_path / "a.mov", audio, size=(161, 127), pixel_format="yuv444p")
    path = write_annotated(source_path, tmp_path / "out.mp4", range(10, 16))
    duration_seconds, audio_bytes, colour = play_video(path)
    assert duration_seconds == pytest.approx(0.6, abs=0.05)
    assert audio_bytes > 0
    assert colour == pytest.approx(BGR_COLOUR, abs=8)


def test_bgr_images_play_with_their_colour(tmp_path, play_video):
    with open_video_writer(tmp_path / "out.mp4", 10) as write_frame:
        for _ in range(3):
            write_frame(np.full((720, 1280, 3), BGR_COLOUR, np.uint8))
    assert play_video(tmp_path / "out.mp4")[2] == pytest.approx(BGR_COLOUR, abs=8)
