from hypothesis import given, settings
from hypothesis import strategies as st
from rclpy.serialization import deserialize_message

from drci_ros.core.boxes import Box
from drci_ros.core.rotations import Quaternion
from drci_ros.images.packets import VideoPacket
from drci_ros.nodes.common.codecs import build_message
from drci_ros.nodes.recording.sample_serialisation import serialise_sample
from drci_ros.ros import topics
from drci_ros.ros.samples import Detection, Sample, SampleHeader, Twist

FLOATS = st.floats(-1e6, 1e6)
NAMES = st.text("abé/_", max_size=12)
VECTORS = st.tuples(FLOATS, FLOATS, FLOATS)
VALUES_BY_TYPE = {
    topics.POINT_TYPE: VECTORS,
    topics.VECTOR_TYPE: VECTORS,
    topics.QUATERNION_TYPE: st.builds(Quaternion, *[FLOATS] * 4),
    topics.TWIST_TYPE: st.builds(Twist, VECTORS, VECTORS),
    topics.COMPRESSED_IMAGE_TYPE: st.builds(VideoPacket, st.just("h264"), st.binary(), st.just(0)),
    topics.DETECTION_ARRAY_TYPE: st.none()
    | st.builds(Detection, st.builds(Box, *[FLOATS] * 4), FLOATS, NAMES, NAMES),
    topics.JOY_TYPE: st.just((0.5, -1.0)),
}


@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.sampled_from(list(VALUES_BY_TYPE)), st.integers(0, 2 * 10**18), NAMES, st.data())
def test_recorded_message_equals_published_message(message_type, stamp, frame_id, data):
    sample = Sample(SampleHeader(stamp, frame_id), data.draw(VALUES_BY_TYPE[message_type]))
    expected = build_message(message_type, sample)
    assert deserialize_message(serialise_sample(message_type, sample), type(expected)) == expected
