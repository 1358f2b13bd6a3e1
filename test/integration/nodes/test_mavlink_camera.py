"""MAVSDK, as an independent ground station, selects targets for the real tracker."""

import json
import socket
from contextlib import contextmanager, suppress

import cv2
import numpy as np
import pytest
from mavsdk import ComponentType, Configuration, Mavsdk
from mavsdk.plugins.camera import Camera, CameraError
from mavsdk.plugins.mavlink_direct import MavlinkDirect
from support.builders.ros_messages import build_image, parse_bounding_box
from support.harnesses.streams import find_free_port
from support.harnesses.tracking import compute_iou
from support.mocks.autopilot import MockAutopilot

CAMERA_COMPONENT_ID = 105
IMAGE_SIZE = np.array([640, 480])
DELAY_FRAME_COUNT = 9
STREAM_URL = "rtsp://127.0.0.1:8554/main.264"


class MavsdkGroundStation:
    def __init__(self, harness, sdk):
        harness.wait_until(lambda: any(system.has_camera() for system in sdk.get_systems()))
        (self.system,) = sdk.get_systems()
        self.harness, self.statuses = harness, []
        self.camera, self._direct = Camera(self.system), MavlinkDirect(self.system)
        self._direct.subscribe_message(
            "CAMERA_TRACKING_IMAGE_STATUS",
            lambda message, _: self.statuses.append(json.loads(message.fields_json)),
        )
        harness.wait_until(lambda: self.camera.camera_list().cameras)

    def select_box(self, box):
        corner = np.array(box[:2])
        self.camera.track_rectangle(
            CAMERA_COMPONENT_ID, *corner / IMAGE_SIZE, *(corner + box[2:]) / IMAGE_SIZE
        )

    def get_stream(self):
        """Returns the announced address and width, or None."""
        with suppress(CameraError):
            settings = self.camera.get_video_stream_info(CAMERA_COMPONENT_ID).settings
            return settings.uri, settings.horizontal_resolution_pix

    def reports_box(self, box):
        if not self.statuses or self.statuses[-1]["tracking_status"] != 1:
            return False
        top, bottom = (
            IMAGE_SIZE * [self.statuses[-1][f"rec_{corner}_{axis}"] for axis in "xy"]
            for corner in ("top", "bottom")
        )
        return (*top, *(bottom - top)) == pytest.approx(box, abs=0.1)


@contextmanager
def connect_ground_station(harness, url):
    with Mavsdk(Configuration.create_with_component_type(ComponentType.GROUND_STATION)) as sdk:
        sdk.add_any_connection(url)
        yield MavsdkGroundStation(harness, sdk)


def wait_for_both_nodes(harness):
    harness.wait_until_ready()
    harness.wait_until(lambda: harness.get_status("drci_mavlink"))


def test_mavsdk_discovers_selects_and_stops_without_an_autopilot(harness, scene, scene_images):
    port, detections = find_free_port(socket.SOCK_DGRAM), harness.received["detection"]
    harness.spawn_tracker()
    harness.spawn_node(
        "mavlink", url=f"udpout:127.0.0.1:{port}", downlink_delay=0.0, video_stream_url=STREAM_URL
    )
    with connect_ground_station(harness, f"udpin://127.0.0.1:{port}") as station:
        (camera_info,) = station.camera.camera_list().cameras
        assert (camera_info.component_id, camera_info.vendor_name) == (
            CAMERA_COMPONENT_ID,
            "drci_ros",
        )
        with pytest.raises(CameraError):
            station.select_box(scene.get_target_box(0))
        wait_for_both_nodes(harness)
        camera = harness.create_camera()

        def publish_frames(frame_indices):
            for index in frame_indices:
                harness.process_image(camera, build_image(scene_images[index], index))
            harness.spin_for(0.2)

        publish_frames(range(3))
        station.select_box(scene.get_target_box(2))
        harness.wait_until(lambda: detections)
        assert parse_bounding_box(detections[0]) == pytest.approx(scene.get_target_box(2), abs=0.01)
        publish_frames(range(3, 10))
        harness.wait_until(lambda: station.reports_box(parse_bounding_box(detections[-1])))
        assert compute_iou(parse_bounding_box(detections[-1]), scene.get_target_box(9)) > 0.6

        publish_frames(range(10, 12))
        station.camera.track_point(
            CAMERA_COMPONENT_ID, *scene.get_target_box(11).centre / IMAGE_SIZE, 0.02
        )
        harness.wait_until(lambda: detections[-1].id == "2")
        publish_frames(range(12, 20))
        harness.wait_until(lambda: station.reports_box(parse_bounding_box(detections[-1])))
        assert compute_iou(parse_bounding_box(detections[-1]), scene.get_target_box(19)) > 0.5

        station.camera.track_stop(CAMERA_COMPONENT_ID)
        harness.wait_until(lambda: harness.states[-1] == "idle")
        harness.wait_until(lambda: station.statuses[-1]["tracking_status"] == 0)
        harness.wait_until(lambda: station.get_stream() == (STREAM_URL, 640))


def render_moving_target(index):
    """Returns the image and box of a 16-pixel target that moves 5 pixels per frame."""
    generator = np.random.default_rng(0)
    image = cv2.resize(generator.integers(70, 150, (60, 80, 3), np.uint8), IMAGE_SIZE.tolist())
    x, y = 150 + 5 * index, 230
    image[y : y + 16, x : x + 16] = (30, 30, 230)
    image[y + 4 : y + 12, x + 4 : x + 12] = 250
    return image, (x, y, 16, 16)


@pytest.mark.parametrize(
    ("settings", "is_selected"), [({}, True), ({"downlink_delay": 0.0}, False)]
)
def test_selection_on_delayed_video_succeeds_with_the_default_delay(harness, settings, is_selected):
    with MockAutopilot(system=7) as autopilot:
        harness.spawn_tracker()
        harness.spawn_node("mavlink", url=autopilot.url, **settings)
        wait_for_both_nodes(harness)
        with connect_ground_station(harness, f"udpout://127.0.0.1:{autopilot.port}") as station:
            assert station.system.get_system_id() == 7
            camera = harness.create_camera()
            for index in range(20):
                harness.process_image(camera, build_image(render_moving_target(index)[0], index))
            harness.spin_for(0.3)
            station.select_box(render_moving_target(19 - DELAY_FRAME_COUNT)[1])
            harness.wait_until(lambda: len(harness.states) > 1)
            for index in range(20, 30):
                detections = harness.process_image(
                    camera, build_image(render_moving_target(index)[0], index)
                )
            assert (
                any(
                    compute_iou(parse_bounding_box(detection), render_moving_target(29)[1]) > 0.5
                    for detection in detections
                )
                == is_selected
            )
