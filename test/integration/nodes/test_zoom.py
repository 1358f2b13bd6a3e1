"""A mock camera's zoom passes through the MAVLink node to the tracker's optics."""

import math

from sensor_msgs.msg import CameraInfo
from support.builders.ros_messages import build_image
from support.mocks.autopilot import MockAutopilot
from support.mocks.zoom_camera import WIDEST_DEGREES, MockZoomCamera

from drci_ros.nodes.common.endpoints import build_qos_profile
from drci_ros.ros.topics import LATCHED_QOS


def test_optics_follow_the_zoom_until_the_reports_stop(harness, scene_images):
    harness.subscribe_to_topic(CameraInfo, "drci_tracker/optics", build_qos_profile(LATCHED_QOS))
    zoom_camera, optics = MockZoomCamera(), harness.received["optics"]
    widest_focal_length = 320 / math.tan(math.radians(WIDEST_DEGREES) / 2)

    def has_optics(magnification, is_known):
        image = build_image(scene_images[0], 0)
        image.header.stamp = harness.node.get_clock().now().to_msg()
        harness.process_image(camera, image)
        return (
            optics
            and math.isclose(optics[-1].k[0], widest_focal_length * magnification, rel_tol=0.01)
            and bool(optics[-1].header.stamp.sec) == is_known
        )

    with MockAutopilot() as autopilot:
        autopilot.cameras.append(zoom_camera)
        harness.spawn_node("mavlink", url=autopilot.url)
        harness.start_tracker("-p", "field_of_view:=90")
        camera = harness.create_camera()
        harness.wait_until(lambda: has_optics(1, is_known=True))
        zoom_camera.get_magnification = lambda now: 10
        harness.wait_until(lambda: has_optics(10, is_known=True))
        zoom_camera.is_silent = True
        harness.wait_until(lambda: has_optics(10, is_known=False))
