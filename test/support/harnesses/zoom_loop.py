"""FollowSimulation, with the zoom reported by a mock MAVLink camera."""

import math
from dataclasses import dataclass, field

from support.harnesses.follow_loop import CAMERA_DELAY_SECONDS, FollowSimulation
from support.harnesses.gimbal_loop import IMAGE_SIZE, ROS_EPOCH_SECONDS
from support.harnesses.mavlink import STEP_SECONDS, MavlinkHarness
from support.mocks.zoom_camera import MockZoomCamera

from drci_ros.images.frame import ensure_frame
from drci_ros.pipeline.bearings import CameraModelProvider
from drci_ros.pipeline.field_of_view import FieldOfView
from drci_ros.pipeline.pipeline import TrackingPipeline
from drci_ros.pipeline.selection_result import SelectionRequest
from drci_ros.pipeline.settings import HistorySettings, LensSettings
from drci_ros.pipeline.track_scaler import TrackScaler

# The link starts this long before the simulation.
LINK_START_SECONDS = 2.0


def convert_to_stamp(time):
    return round((ROS_EPOCH_SECONDS + time) * 1e9)


@dataclass
class ZoomSimulation(FollowSimulation):
    """Each image is processed when it arrives, with the reports that have arrived by then.

    Attributes:
        offsets: For each image, the target's distance from the centre, in half image heights.
        size_ratios: For each image, the box's height divided by the true one; 0 if it is lost.
    """

    camera_options: dict = field(default_factory=dict)
    mavlink_settings: dict = field(default_factory=dict)

    def run_for(self, duration_seconds):
        self._link = link = MavlinkHarness("ardupilot", **self.mavlink_settings)
        self._start_time = link.now + LINK_START_SECONDS
        self._camera = MockZoomCamera(
            lambda now: self.zoom(now - self._start_time), **self.camera_options
        )
        link.autopilot.cameras.append(self._camera)
        self._camera_models, self._pipeline = CameraModelProvider(LensSettings(70)), None
        self.offsets, self.size_ratios = [], []
        return super().run_for(duration_seconds)

    def _capture_frame(self):
        self._receive_reports(self.time + CAMERA_DELAY_SECONDS)
        box, track_id, _ = super()._capture_frame()
        return box, track_id, self._camera_models.get_camera_model(self._stamp, IMAGE_SIZE)

    def _receive_reports(self, arrival_time):
        link, self._stamp = self._link, convert_to_stamp(arrival_time)
        self._camera.is_silent = self.has_failed("zoom", arrival_time)
        while link.now + STEP_SECONDS <= self._start_time + arrival_time:
            link.run_for(STEP_SECONDS)
        for *angles, image_time in link.companion.zoom.pop_reports():
            stamp = convert_to_stamp(image_time - self._start_time)
            self._camera_models.reports.add_report(FieldOfView(*angles), stamp)

    def _track_target(self, image, ground_truth, is_clicked):
        if self._pipeline is None:
            self._pipeline = TrackingPipeline(self.tracker, HistorySettings(0.0), print)
            self._scaler = TrackScaler(self._camera_models, self._pipeline)
            self._pipeline.select_target(SelectionRequest(ground_truth))
        frame = ensure_frame(image)
        self._scaler.scale_track(frame, self._stamp)
        report = self._pipeline.add_image(frame, self._stamp)
        self._scaler.add_report(report)
        width, height = IMAGE_SIZE
        self.offsets.append(math.dist(ground_truth.centre, (width / 2, height / 2)) / (height / 2))
        self.size_ratios.append(report.result.found * report.result.box.h / ground_truth.h)
        return report.result.box if report.result.found else None

    def _deliver_result(self, box, track_id, optics, now):
        camera_model, self.is_zoom_known = optics
        super()._deliver_result(box, track_id, camera_model, now)
