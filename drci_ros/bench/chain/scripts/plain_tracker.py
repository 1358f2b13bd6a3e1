"""The script that a user might write instead of this package: VideoCapture, TrackerNano, rates."""

import itertools
import os
import sys

import cv2
from pymavlink import mavutil

# The rate in rad/s for an error of one image width.
GAIN = 4.0
CAPTURE_OPTIONS = (
    "protocol_whitelist;file,rtp,udp|localaddr;127.0.0.1|analyzeduration;1|fpsprobesize;0"
    "|max_delay;20000|buffer_size;8388608"
)


def steer_gimbal(sdp_path: str, url: str, backbone: str, neckhead: str, *box: str) -> None:
    os.environ.update(
        MAVLINK20="1", OPENCV_FFMPEG_THREADS="1", OPENCV_FFMPEG_CAPTURE_OPTIONS=CAPTURE_OPTIONS
    )
    cv2.setNumThreads(1)
    link = mavutil.mavlink_connection(url, source_system=1, source_component=105, dialect="common")
    link.mav.heartbeat_send(mavutil.mavlink.MAV_TYPE_CAMERA, 8, 0, 0, 4)
    parameters = cv2.TrackerNano.Params()
    parameters.backbone, parameters.neckhead = backbone, neckhead
    tracker, capture = cv2.TrackerNano.create(parameters), cv2.VideoCapture(sdp_path)
    image = capture.read()[1]
    height, width = image.shape[:2]
    tracker.init(image, [int(value) for value in box])
    for index in itertools.count():
        _, (x, y, w, h) = tracker.update(capture.read(image)[1])
        yaw_rate, pitch_rate = (x + w / 2 - width / 2) / width, (height / 2 - y - h / 2) / width
        link.mav.gimbal_manager_set_attitude_send(
            1, 1, 12, 0, [float("nan")] * 4, 0, GAIN * pitch_rate, GAIN * yaw_rate
        )
        while link.recv_msg():  # Keeps the newest attitudes in link.messages.
            pass
        if index % 6 == 0:  # The benchmark checks this box.
            corners = x / width, y / height, (x + w) / width, (y + h) / height
            link.mav.camera_tracking_image_status_send(1, 2, 4, 0, 0, 0, *corners)


if __name__ == "__main__":
    steer_gimbal(*sys.argv[1:])
