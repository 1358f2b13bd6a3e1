import os
import time
from contextlib import closing
from threading import Event

import cv2
import numpy as np
import pytest
from support.builders.encodings import encode_image
from support.builders.flights import (
    LATCHED_TOPICS,
    VIDEO_TOPIC,
    build_follow_event_entry,
    build_records,
    build_video_entry,
    read_with_rosbags,
)
from support.harnesses.waiting import wait_until

from drci_ros.bags.serialisation import build_header
from drci_ros.recording.recorder import FlightRecorder
from drci_ros.recording.settings import RecorderSettings


def open_recorder(directory, **overrides):
    settings = RecorderSettings(str(directory), record_free_megabytes=0, **overrides)
    return closing(FlightRecorder(settings, VIDEO_TOPIC, LATCHED_TOPICS))


def build_raw_message(image, encoding):
    message = encode_image(image, encoding)
    message.header = build_header(5, "optical")
    return message


def build_compressed_message(index, size_bytes=10_000):
    return build_video_entry(index, size_bytes)[2]


@pytest.mark.parametrize("encoding", ["rgb8", "nv12", "mono16"])
def test_raw_image_is_recorded_as_jpeg(tmp_path, scene_images, encoding):
    image = scene_images[0]
    with open_recorder(tmp_path) as recorder:
        truncated_message = build_raw_message(image, encoding)
        truncated_message.data = truncated_message.data[:100]
        recorder.add_image(truncated_message)
        wait_until(lambda: recorder.warnings)
        recorder.add_image(build_raw_message(image, encoding))
    assert "truncated" in recorder.warnings[0].detail
    ((_, _, message),) = read_with_rosbags(recorder.bag.directory)
    assert (message.header.stamp.nanosec, message.header.frame_id) == (5, "optical")
    decoded_image = cv2.imdecode(message.data, cv2.IMREAD_COLOR)
    if encoding == "mono16":
        lumas = [cv2.cvtColor(bgr, cv2.COLOR_BGR2GRAY).ravel() for bgr in (decoded_image, image)]
        assert np.corrcoef(lumas)[0, 1] > 0.95
        assert np.ptp(decoded_image) > 200
    else:
        assert cv2.absdiff(decoded_image, image).mean() < 5


@pytest.mark.parametrize(("record_rate", "expected_count"), [(0, 90), (30, 90), (10, 30)])
def test_rate_limit_tolerates_jitter(tmp_path, monkeypatch, record_rate, expected_count):
    with open_recorder(tmp_path, record_rate=record_rate) as recorder:
        for index in range(90):
            now = index * 10**9 // 30 + (index % 2) * 5 * 10**6
            monkeypatch.setattr(time, "monotonic_ns", lambda now=now: now)
            recorder.add_image(build_compressed_message(index))
    assert recorder.received_frame_count == pytest.approx(expected_count, abs=1)


def test_add_image_does_not_block_when_fsync_hangs(tmp_path, monkeypatch):
    fsync_entered, fsync_released = Event(), Event()
    monkeypatch.setattr(os, "fsync", lambda _: (fsync_entered.set(), fsync_released.wait(60)))
    with open_recorder(tmp_path, record_megabytes=10) as recorder:
        recorder.add_image(build_compressed_message(0))
        wait_until(fsync_entered.is_set)
        large_message = build_compressed_message(1, 10**6)
        wait_until(lambda: recorder.add_image(large_message) or recorder.warnings)
        (event_record,) = build_records([build_follow_event_entry(0, "stopped")])
        recorder.add_message(event_record.topic, event_record.data)
        wait_until(lambda: len(recorder.warnings) > 2 or recorder.add_image(large_message))
        assert recorder.recorded_frame_count == 4
        fsync_released.set()
        wait_until(lambda: recorder.bag.size_bytes > 10**6)
    recorded_topics = [topic for topic, *_ in read_with_rosbags(recorder.bag.directory)]
    assert event_record.topic.name in recorded_topics
