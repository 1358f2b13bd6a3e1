import pytest

from drci_ros.ros import topics

ALL_TOPICS = [value for value in vars(topics).values() if isinstance(value, topics.TopicSpec)]


def test_topic_names_are_unique():
    assert len({topic.name for topic in ALL_TOPICS}) == len(ALL_TOPICS)


@pytest.mark.parametrize("topic", ALL_TOPICS, ids=lambda topic: topic.name)
def test_subscriber_qos_is_compatible_with_publisher_qos(topic):
    assert topic.publisher_qos.is_reliable or not topic.subscriber_qos.is_reliable
    assert topic.publisher_qos.is_latched or not topic.subscriber_qos.is_latched


def test_to_private_replaces_the_node_name():
    assert topics.FOLLOW_CMD_VEL.to_private() == topics.FOLLOW_CMD_VEL.with_name("~/cmd_vel")


@pytest.mark.parametrize(
    ("image_topic", "expected_topic"),
    [
        *((f"/cam/image_raw/{name}", "/cam/image_raw") for name in topics.TRANSPORT_TYPES),
        *((name, name) for name in ("/cam/image_raw", "/drone/video", "video", "/ffmpeg")),
    ],
)
def test_base_topic_has_no_transport_suffix(image_topic, expected_topic):
    assert topics.get_base_topic(image_topic) == expected_topic
