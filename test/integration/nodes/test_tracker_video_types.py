"""Video in the message types of other packages. .ci/distributions cannot build those."""

import os

import pytest
from support.harnesses.video_topics import assert_video_is_tracked, encode_stamped_packets

from drci_ros.nodes.common.endpoints import import_message_class
from drci_ros.ros.topics import COMPRESSED_VIDEO_TYPE, FFMPEG_PACKET_TYPE


@pytest.mark.parametrize(
    ("message_type", "transport", "image_topic", "codec", "codec_name"),
    [
        (FFMPEG_PACKET_TYPE, "ffmpeg", "cam/image_raw", "h265", "hevc;nv12;bgr8;bgr8"),
        (COMPRESSED_VIDEO_TYPE, "foxglove", "cam/image_raw/foxglove", "h264", "h264"),
    ],
)
def test_video_is_tracked_for_base_or_full_topic_name(
    harness, scene, scene_images, message_type, transport, image_topic, codec, codec_name
):
    harness.start_tracker("-r", f"image:={image_topic}")
    camera = harness.create_camera(import_message_class(message_type), f"cam/image_raw/{transport}")
    packets = encode_stamped_packets(scene_images[:6], codec)
    assert_video_is_tracked(harness, camera, scene, packets, codec_name)
    assert harness.node.count_subscribers(f"{harness.namespace}/cam/camera_info") == 1


def test_missing_message_package_is_named(harness, tmp_path):
    message_class = import_message_class(FFMPEG_PACKET_TYPE)
    # The node's working directory precedes the installed packages in its module search path.
    (tmp_path / "ffmpeg_image_transport_msgs.py").write_text("raise ModuleNotFoundError\n")
    harness.node.create_publisher(message_class, "image/ffmpeg", 1)
    harness.start_tracker("-p", "image_timeout:=0.2")
    command = f"apt install ros-{os.environ['ROS_DISTRO']}-ffmpeg-image-transport-msgs"
    harness.wait_until(lambda: command in harness.log)
