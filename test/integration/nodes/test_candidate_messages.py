"""The parser of serialised candidates against rclpy's, and the detection of a restarted node."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rclpy.serialization import serialize_message
from support.builders.ros_messages import build_header
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose

from drci_ros.core.candidates import MAX_CANDIDATE_COUNT
from drci_ros.core.errors import BoxError
from drci_ros.nodes.common.restart_detector import MIN_RESTART_SECONDS, RestartDetector
from drci_ros.ros.messages import convert_stamp_to_nanoseconds, parse_candidates
from drci_ros.ros.serialised_candidates import parse_serialised_candidates

TEXTS = st.text("aé車0 ", max_size=9)
NUMBERS = st.floats(-1e4, 1e4)


@st.composite
def draw_detection(draw):
    detection = Detection2D(id=draw(TEXTS))
    detection.header.frame_id, bounds = draw(TEXTS), detection.bbox
    bounds.center.position.x, bounds.center.position.y = draw(NUMBERS), draw(NUMBERS)
    bounds.size_x, bounds.size_y = draw(NUMBERS), draw(NUMBERS)
    for _ in range(draw(st.integers(0, 3))):
        detection.results.append(result := ObjectHypothesisWithPose())
        result.hypothesis.class_id, result.hypothesis.score = draw(TEXTS), draw(NUMBERS)
    return detection


@settings(max_examples=40, derandomize=True, deadline=None)
@given(st.lists(draw_detection(), max_size=4))
def test_serialised_candidates_match_the_deserialised_message(detections):
    message = Detection2DArray(header=build_header(7), detections=detections)
    expected = parse_candidates(message), convert_stamp_to_nanoseconds(message.header.stamp)
    assert parse_serialised_candidates(serialize_message(message)) == expected


def test_oversized_or_truncated_message_is_refused():
    data = serialize_message(Detection2DArray(detections=[Detection2D()] * 2))
    for length in range(len(data) - 12):
        with pytest.raises(BoxError, match="not a Detection2DArray"):
            parse_serialised_candidates(data[:length])
    message = Detection2DArray(detections=[Detection2D()] * (MAX_CANDIDATE_COUNT + 1))
    with pytest.raises(BoxError, match="1001 boxes"):
        parse_serialised_candidates(serialize_message(message))


def test_restart_is_a_new_publisher_after_a_gap(harness):
    def add_publisher(expected_count):
        topic_name = harness.node.create_publisher(Detection2DArray, "boxes", 1).topic_name
        harness.wait_until(lambda: harness.node.count_publishers(topic_name) == expected_count)
        return topic_name

    detector = RestartDetector(harness.node, add_publisher(1))
    for _ in range(2):
        assert not detector.detect_restart()
        harness.spin_for(MIN_RESTART_SECONDS)
    add_publisher(2)
    assert detector.detect_restart()
    assert not detector.detect_restart()
