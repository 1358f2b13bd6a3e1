import itertools
import sys

import cv2
import numpy as np
import pytest
from sensor_msgs.msg import CompressedImage, Image
from support.builders.ros_messages import build_header, build_image

INSTRUMENTED_TRACKER_SCRIPT = """
import cv2
from drci_ros.nodes import tracker
from drci_ros.nodes.common import debug_image_publisher as module

draw_result, encode_image = module.draw_result, cv2.imencode
module.draw_result = lambda *args, **kwargs: print("drawn") or draw_result(*args, **kwargs)
cv2.imencode = lambda *args: print("encoded") or encode_image(*args)
tracker.main()
"""


@pytest.mark.timeout(600)
@pytest.mark.usefixtures("long_timeouts")
def test_debug_image_is_drawn_only_when_subscribed_and_last_1080p_frame_is_processed(
    harness, scene_images
):
    harness.spawn_process(
        [
            sys.executable,
            "-c",
            INSTRUMENTED_TRACKER_SCRIPT,
            "--ros-args",
            "-r",
            f"__ns:={harness.namespace}",
        ]
    )
    harness.wait_until_ready()
    camera = harness.create_camera()
    message = build_image(cv2.resize(scene_images[0], (1920, 1080)), 0)
    harness.start_track(camera, message, (900, 500, 120, 90))
    assert "drawn" not in harness.log
    indices = itertools.count(1)
    compressed_images, raw_images = harness.received["compressed"], harness.received["debug_image"]

    def process_images_until(condition):
        """The tracker may not have discovered a new subscription yet."""

        def process_next_image():
            message.header = build_header(next(indices))
            harness.process_image(camera, message)
            return condition()

        harness.wait_until(process_next_image)

    harness.subscribe_to_topic(Image, "drci_tracker/debug_image")
    process_images_until(lambda: raw_images)
    for _ in range(10):
        message.header = build_header(next(indices))
        camera.publish(message)
        harness.spin_for(1 / 30)
    harness.wait_until(lambda: harness.received["detections"][-1].header == message.header)
    assert "drawn" in harness.log
    assert "encoded" not in harness.log

    harness.subscribe_to_topic(CompressedImage, "drci_tracker/debug_image/compressed")
    process_images_until(lambda: compressed_images)
    harness.wait_until(
        lambda: compressed_images[-1].header == raw_images[-1].header == message.header
    )
    compressed = compressed_images[-1]
    assert compressed.format == "bgr8; jpeg compressed bgr8"
    pixels = cv2.imdecode(np.asarray(compressed.data), cv2.IMREAD_COLOR)
    assert cv2.PSNR(pixels, np.reshape(raw_images[-1].data, (720, 1280, 3))) > 25
