import pytest
from rclpy.serialization import deserialize_message, serialize_message

from drci_ros.control.estimates import GeodeticFix, VectorEstimate
from drci_ros.control.vehicle_state import VehicleState
from drci_ros.core.boxes import Box
from drci_ros.core.rotations import Quaternion
from drci_ros.nodes.common.codecs import build_message, parse_message
from drci_ros.ros import topics
from drci_ros.ros.samples import Detection, Sample, SampleHeader, Twist

COVARIANCE = (4.0, 1.0, 0.5, 1.0, 3.0, -0.25, 0.5, -0.25, 2.0)


@pytest.mark.parametrize(
    ("topic", "value"),
    [
        (topics.TRACKER_DETECTIONS, Detection(Box(1, 2, 30, 40), 0.75, "7", "boat")),
        (topics.TRACKER_DETECTIONS, None),
        (topics.TRACKER_BEARING, (0.6, 0, 0.8)),
        (topics.GIMBAL_ATTITUDE, Quaternion(0.5, -0.5, 0.5, 0.5)),
        (topics.FOLLOW_CMD_VEL, Twist((1, 2, 3), (4, 5, 6))),
        (topics.VEHICLE_POSITION, (1.5, -2, 30)),
        (topics.VEHICLE_STATE, VehicleState("px4", "OFFBOARD", armed=True, airborne=False)),
        (topics.TARGET_POSITION, VectorEstimate((1.5, -2, 3), COVARIANCE)),
        (topics.TARGET_VELOCITY, VectorEstimate((1.5, -2, 0), COVARIANCE)),
        (topics.TARGET_FIX, GeodeticFix(-33.5, 151.25, 40.0, COVARIANCE)),
        (topics.VEHICLE_FIX, None),
        (topics.VEHICLE_RC, (-1, 0.25, 1)),
    ],
)
def test_subscriber_gets_the_same_value_over_dds_as_by_a_call(topic, value):
    header = SampleHeader(1_799_403_769_279_266_838, "frame")
    message = build_message(topic.message_type, Sample(header, value))
    received = deserialize_message(serialize_message(message), type(message))
    sample = parse_message(topic.message_type, received)
    assert (sample.header, sample.value) == (header, value)
