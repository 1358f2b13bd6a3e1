"""The live console's clock-free parts."""

from itertools import pairwise

import cv2
import numpy as np
import pytest

from drci_ros.console.jpeg import encode_jpeg
from drci_ros.console.live import frame_trail, image_stream
from drci_ros.console.live.backend import FrameUpdate, NodeDiagnostics
from drci_ros.console.live.feed import Feed
from drci_ros.console.live.status import StatusBoard
from drci_ros.images.compressed import CompressedFrame, DecodeHint
from drci_ros.images.frame import ensure_frame
from drci_ros.pipeline.frame_history import StampedFrame
from drci_ros.pipeline.pipeline import TrackingReport
from drci_ros.pipeline.state import StatusReason, TrackerStatus, TrackingState


def build_stamped_frame(stamp, size=(32, 18), value=0):
    frame = ensure_frame(np.full((size[1], size[0], 3), value, np.uint8))
    return StampedFrame(frame, stamp, None, size)


def add_frame(feed, now, **options):
    stamped_frame = build_stamped_frame(round(now * 1e9), **options)
    feed.add_frame(FrameUpdate(TrackingReport(stamped_frame, None, 0, ""), stamped_frame), now)


def get_jpeg_size(jpeg):
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).shape[1::-1]


def describe_node(node_type, summary, is_ok=True, now=0.0, **values):
    board = StatusBoard()
    board.tracker_status = TrackerStatus(TrackingState.TRACKING, StatusReason.TARGET_FOUND, 1)
    board.add_diagnostics(NodeDiagnostics(node_type, is_ok, False, summary, values), 0.0)
    return list(board.build_cards(True, now).values())[1]


@pytest.mark.parametrize("size", [(32, 18), (1920, 1080)])
def test_trail_is_bounded_and_evenly_spaced(size):
    template = build_stamped_frame(1, size)
    trail = frame_trail.FrameTrail(template)
    for index in range(1, 3000):
        trail.add_frame(StampedFrame(template.frame, 1 + index * 1000, None, size))
        assert len(trail.frames) <= frame_trail.MAX_FRAME_COUNT
        assert (len(trail.frames) - 1) * template.frame.nbytes <= frame_trail.MAX_BYTES
    assert trail.frames[0] is template
    gaps = [later.stamp - earlier.stamp for earlier, later in pairwise(trail.frames)]
    assert max(gaps, default=0) <= 3 * min(gaps, default=0)


def test_slow_camera_is_not_stale_between_its_frames():
    feed = Feed()
    add_frame(feed, 0)
    add_frame(feed, 1.5)
    assert feed.has_images(3.1)
    assert not feed.has_images(6)


def test_repeated_image_is_detected_without_a_target():
    feed = Feed()
    for now, value, is_repeating in ((0, 0, False), (1, 0, False), (3, 0, True), (4, 90, False)):
        add_frame(feed, now, value=value)
        feed.get_jpeg(feed.newest_frame, 960, now)
        assert feed.is_repeating is is_repeating


def test_image_size_follows_the_link_and_the_hold():
    feed = Feed()
    stream = image_stream.ImageStream(feed)
    widths = []
    for now, round_trip_seconds in ((0, 1.0), (2, 0.5), (4, 0.1), (6, 0.1)):
        add_frame(feed, now, size=(1920, 1080))
        header, jpeg = stream.take_image(now)
        stream.acknowledge_frame(header["id"], True, now + round_trip_seconds)
        widths.append(get_jpeg_size(jpeg)[0])
    assert widths == [960, 480, 480, 960]
    stream.hold_frame(7)
    add_frame(feed, 7.1)
    assert stream.take_image(7.1) is None
    held_header, jpeg = stream.take_image(8)
    assert (held_header, get_jpeg_size(jpeg)) == (header, (1920, 1080))
    assert stream.take_image(9) is None


def test_image_discarded_during_a_hold_is_sent_again():
    feed = Feed()
    stream = image_stream.ImageStream(feed)
    add_frame(feed, 0)
    stream.acknowledge_frame(stream.take_image(0)[0]["id"], True, 0)
    add_frame(feed, 1)
    image = stream.take_image(1)
    stream.hold_frame(1)
    stream.acknowledge_frame(image[0]["id"], False, 1)
    stream.release_frame()
    assert stream.take_image(2) == image


def test_encoding_does_not_change_a_compressed_frame():
    hint = DecodeHint(8)
    data = cv2.imencode(".jpg", np.zeros((1080, 1920, 3), np.uint8))[1].tobytes()
    frame = CompressedFrame(data, decode_hint=hint)
    frame.release_decoded_pixels()
    assert get_jpeg_size(encode_jpeg(frame, 960)) == (960, 540)
    assert (hint.scale, frame._frames_by_scale) == (8, {})


def test_follow_card_gives_the_reason_for_a_hold_an_end_and_a_refusal():
    card = describe_node("follow", "holding: video is frozen", False, state="holding")
    assert card == ("Holding", "warning", "The aircraft holds its position. Video is frozen.")
    card = describe_node(
        "follow",
        "off: end of the leash",
        state="off",
        reason_code="travel_limit_reached",
        hindrance="target too near; need 11 m",
        hindrance_code="target_too_near",
    )
    assert card.detail.splitlines() == [
        "Ended: The aircraft reached the edge of its geofence.",
        "Cannot start: Target too near; need 11 m.",
    ]


def test_silent_node_does_not_keep_its_last_state():
    assert describe_node("follow", "following", now=5.0, state="following").level == "danger"


def test_parameter_name_keeps_its_case_in_a_sentence():
    card = describe_node("gimbal", "gimbal_attitude has stopped", False)
    assert card.detail == "gimbal_attitude has stopped."
