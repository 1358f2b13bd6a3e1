"""H.264 and H.265 in sensor_msgs types: tracking, loss, backlog, and the choice of topic."""

import os
import signal

import pytest
from rclpy.qos import QoSProfile
from sensor_msgs.msg import CompressedImage, Image
from support.builders.ros_messages import build_header, build_image
from support.builders.video_packets import build_panning_images
from support.harnesses.video_topics import (
    assert_video_is_tracked,
    build_video_message,
    encode_stamped_packets,
    wait_for_frame,
)

from drci_ros.nodes.common.image_subscriber import ImageSubscriber
from drci_ros.nodes.common.settings import TrackerNodeSettings
from drci_ros.ros.images import get_image_stamp


def count_subscriptions(harness, publisher):
    return harness.node.count_subscribers(publisher.topic_name)


def poll_until(harness, subscriber, condition):
    harness.wait_until(lambda: subscriber.update_subscriptions() or condition())


@pytest.mark.parametrize(
    ("message_class", "topic_name", "codec"),
    [(Image, "image", "h264"), (CompressedImage, "image/compressed", "h265")],
)
def test_video_is_tracked(harness, scene, scene_images, message_class, topic_name, codec):
    harness.start_tracker()
    camera = harness.create_camera(message_class, topic_name)
    assert_video_is_tracked(harness, camera, scene, encode_stamped_packets(scene_images[:6], codec))


def test_backlog_is_decoded_and_frames_after_a_loss_are_withheld(harness):
    harness.start_tracker("-p", "image_timeout:=60")
    camera = harness.create_camera(CompressedImage, "image/video", depth=100)
    packets = encode_stamped_packets(build_panning_images(41), keyframe_interval=40)
    messages = [build_video_message(CompressedImage, packet) for packet in packets]
    harness.process_image(camera, messages[0])
    os.kill(harness.process.pid, signal.SIGSTOP)
    for message in messages[1:31]:
        camera.publish(message)
    os.kill(harness.process.pid, signal.SIGCONT)
    wait_for_frame(harness, 30)
    results = harness.received["detections"]
    tracked_count = len(results)
    assert tracked_count < 31
    assert "ignored an image" not in harness.log

    for message in messages[32:]:
        camera.publish(message)
    wait_for_frame(harness, 40)
    assert [result.header for result in results[tracked_count:]] == [build_header(40)]
    assert "h264 packets were lost" in harness.log
    camera.publish(build_video_message(CompressedImage, packets[0], "vp9"))
    harness.wait_until(lambda: "the video codec 'vp9' is not supported" in harness.log)


def test_each_packet_is_delivered_once_while_the_queue_becomes_deep(harness):
    camera, delivered = harness.node.create_publisher(Image, "image", QoSProfile(depth=100)), []
    subscriber = ImageSubscriber(harness.node, TrackerNodeSettings(), delivered.append)
    poll_until(harness, subscriber, camera.get_subscription_count)
    packets = encode_stamped_packets(build_panning_images(30))
    for start, end in ((0, 1), (1, 2), (2, 20), (20, 30)):
        for packet in packets[start:end]:
            camera.publish(build_video_message(Image, packet))
        harness.wait_until(lambda end=end: len(delivered) >= end)
    poll_until(harness, subscriber, lambda: count_subscriptions(harness, camera) == 1)
    assert list(map(get_image_stamp, delivered)) == [packet.stamp for packet in packets]


def test_video_topic_is_subscribed_only_while_the_raw_topic_is_silent(harness, scene_images):
    raw_camera = harness.node.create_publisher(Image, "image", 1)
    video_camera = harness.node.create_publisher(CompressedImage, "image/video", 1)
    harness.wait_until(lambda: harness.node.count_publishers(video_camera.topic_name))
    subscriber = ImageSubscriber(harness.node, TrackerNodeSettings(), lambda _: None)
    assert [item.topic_name for item in harness.node.subscriptions].count(
        video_camera.topic_name
    ) == 0
    poll_until(harness, subscriber, lambda: count_subscriptions(harness, video_camera))
    image = build_image(scene_images[0][:48, :64], 0)
    poll_until(
        harness,
        subscriber,
        lambda: raw_camera.publish(image) or not count_subscriptions(harness, video_camera),
    )


def test_prefer_video_never_subscribes_to_raw_images_beside_a_video_topic(harness):
    delivered = []
    subscriber = ImageSubscriber(
        harness.node, TrackerNodeSettings(), delivered.append, prefer_video=True
    )
    video_camera = harness.node.create_publisher(CompressedImage, "image/video", 10)
    raw_camera = harness.node.create_publisher(Image, "image", 1)
    poll_until(harness, subscriber, video_camera.get_subscription_count)
    (packet,) = encode_stamped_packets(build_panning_images(1))
    message = build_video_message(CompressedImage, packet)
    video_camera.publish(message)
    poll_until(harness, subscriber, lambda: delivered and subscriber.has_timed_out)
    assert delivered == [message]
    assert count_subscriptions(harness, raw_camera) == 0
    harness.node.destroy_publisher(video_camera)
    poll_until(harness, subscriber, raw_camera.get_subscription_count)
