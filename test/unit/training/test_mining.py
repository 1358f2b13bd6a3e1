"""Mining model-labelled tracks from unlabelled recordings."""

import cv2
import numpy as np
import pytest
from support.builders.bags import build_image_entry, write_ros1_bag, write_ros2_bag
from support.builders.files import write_video
from support.builders.synthetic_clips import create_synthetic_clip

from drci_ros import Tracker
from drci_ros.core.boxes import Box
from drci_ros.core.errors import DrciError
from drci_ros.datasets.label_origin import is_model_labelled
from drci_ros.datasets.layouts import read_clips
from drci_ros.evaluation.metrics import compute_ious
from drci_ros.tracking.result import Result
from drci_ros.training.mining import cache
from drci_ros.training.mining.sources import find_unlabelled_sources, select_segments
from drci_ros.training.mining.tracks import mine_tracks, verify_track


def create_numbered_images(frame_count):
    return [np.full((48, 64, 3), 2 * index + 20, np.uint8) for index in range(frame_count)]


@pytest.mark.parametrize("contrast", [1, 0.15])
def test_mined_track_follows_moving_object(contrast):
    images, boxes = create_synthetic_clip(0, 16)
    tracks = mine_tracks(
        [Tracker(device="cpu", threads=1)],
        [cv2.convertScaleAbs(x, alpha=contrast) for x in images],
        10,
    )
    assert max(compute_ious(track, boxes[: len(track)]).mean() for track in tracks) > 0.6


def test_uniform_video_has_no_tracks():
    assert not mine_tracks(
        [Tracker(device="cpu", threads=1)], [np.zeros((48, 64, 3), np.uint8)] * 16, 10
    )


@pytest.mark.parametrize(("drift_pixels", "is_kept"), [(0, True), (1, False)])
def test_track_must_agree_forwards_and_backwards(drift_pixels, is_kept):
    class DriftingTracker:
        def init(self, image, box, stamp):
            self.box = box
            return Result(box, 1.0, True)

        def update(self, image, stamp):
            return self.init(image, self.box._replace(x=self.box.x + drift_pixels), stamp)

    track = verify_track(DriftingTracker(), create_numbered_images(16), Box(5, 5, 20, 20), 10)
    assert (track is not None) == is_kept


def test_videos_bags_and_image_directories_give_same_segments(tmp_path, caplog):
    images = create_numbered_images(100)
    entries = [build_image_entry(image, index) for index, image in enumerate(images)]
    write_ros2_bag(tmp_path / "bag", entries)
    (tmp_path / "ros1").mkdir()
    write_ros1_bag(tmp_path / "ros1" / "flight", entries)
    write_video(tmp_path / "video.mp4", images)
    (tmp_path / "corrupt.mp4").write_bytes(b"corrupt")
    (tmp_path / "images_a").mkdir()
    for index, image in enumerate(images):
        cv2.imwrite(str(tmp_path / "images_a" / f"{index}.png"), image)
    sources = find_unlabelled_sources(tmp_path)
    assert {source.path.name for source in sources} == {
        "bag",
        "flight.bag",
        "video.mp4",
        "images_a",
    }
    assert "corrupt.mp4" in caplog.text
    for source in sources:
        assert source.list_segments() == [range(0, 48, 3), range(48, 96, 3)]
        (segment,) = source.read_segments(source.list_segments()[1:])
        levels = [image.mean() for image in segment]
        np.testing.assert_allclose(levels, 2 * np.arange(48, 96, 3) + 20, atol=5)
    selected = select_segments([*sources, *sources], 3)
    assert sum(map(len, selected.values())) == len(selected) == 3
    with pytest.raises(DrciError, match=r"corrupt\.mp4 is corrupt"):
        find_unlabelled_sources(tmp_path / "corrupt.mp4")


def test_mining_resumes_from_cache_until_video_changes(tmp_path, monkeypatch):
    video_path, calls = tmp_path / "video.mp4", []

    def mine_fixed_track(tracker, images, rate):
        calls.append(rate)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return [np.tile((5.0, 6, 20, 20), (8, 1))]

    def mine_video():
        segments = select_segments(find_unlabelled_sources(tmp_path), 10)
        return cache.mine_clips("fast", segments, tmp_path / "tuned.drci.run")

    monkeypatch.setattr(cache, "mine_tracks", mine_fixed_track)
    write_video(video_path, create_numbered_images(100))
    with pytest.raises(KeyboardInterrupt):
        mine_video()
    (clips,) = mine_video()
    assert (len(clips), len(calls)) == (2, 3)
    assert clips[0].targets[0].frame_indices.tolist() == list(range(8))
    assert clips[0].targets[0].boxes[0].tolist() == [5, 6, 20, 20]
    assert is_model_labelled(clips[0].label_path)
    assert not list(read_clips(tmp_path))
    write_video(video_path, create_numbered_images(101))
    mine_video()
    assert len(calls) == 5


def test_second_tracker_mines_seeds_that_first_loses():
    class LosingTracker:
        def init(self, image, box, stamp):
            return Result(box, 0.0, False)

    images, tracker = create_synthetic_clip(0, 8)[0], Tracker(device="cpu", threads=1)
    expected_count = len(mine_tracks([tracker], images, 10))
    assert len(mine_tracks([LosingTracker(), tracker], images, 10)) == expected_count > 0
