import math

import pytest
from pymavlink.dialects.v20 import common as mav
from support.harnesses.mavlink import MavlinkHarness, build_command

from drci_ros.core.errors import SettingError
from drci_ros.mavlink.settings import MavlinkSettings

REQUEST_MESSAGE = mav.MAV_CMD_REQUEST_MESSAGE
INFORMATION_ID = mav.MAVLINK_MSG_ID_VIDEO_STREAM_INFORMATION
STATUS_ID = mav.MAVLINK_MSG_ID_VIDEO_STREAM_STATUS
RTSP_URL = "rtsp://127.0.0.1:8554/main.264"


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        (RTSP_URL, (mav.VIDEO_STREAM_TYPE_RTSP, RTSP_URL, 0)),
        ("RTSP://localhost/stream=0", (mav.VIDEO_STREAM_TYPE_RTSP, "rtsp://localhost/stream=0", 0)),
        ("rtp://0.0.0.0:5600", (mav.VIDEO_STREAM_TYPE_RTPUDP, "5600", 1)),
        ("rtp://0.0.0.0:5601?codec=h265", (mav.VIDEO_STREAM_TYPE_RTPUDP, "5601", 2)),
        ("udp://0.0.0.0:5602", (mav.VIDEO_STREAM_TYPE_MPEG_TS, "5602", 0)),
    ],
)
def test_stream_information_has_the_type_address_and_encoding(url, expected):
    harness = MavlinkHarness(video_stream_url=url).add_result()
    _, stream, *_ = harness.deliver_message(build_command(REQUEST_MESSAGE, INFORMATION_ID))
    assert (stream.type, stream.uri, stream.encoding) == expected
    assert (stream.stream_id, stream.count) == (1, 1)


@pytest.mark.parametrize(
    ("arguments", "expected_id"),
    [
        ((REQUEST_MESSAGE, INFORMATION_ID, math.nan), INFORMATION_ID),
        ((mav.MAV_CMD_REQUEST_VIDEO_STREAM_INFORMATION, 1), INFORMATION_ID),
        ((REQUEST_MESSAGE, STATUS_ID, 1), STATUS_ID),
        ((mav.MAV_CMD_REQUEST_VIDEO_STREAM_STATUS, 0), STATUS_ID),
    ],
)
def test_stream_request_is_answered_only_with_a_url(arguments, expected_id):
    request = build_command(*arguments)
    harness = MavlinkHarness(video_stream_url=RTSP_URL)
    assert harness.execute_command(request) == mav.MAV_RESULT_TEMPORARILY_REJECTED
    ack, reply, *_ = harness.add_result().deliver_message(request)
    assert (ack.result, reply.get_msgId(), reply.resolution_h) == (0, expected_id, 640)
    assert MavlinkHarness().add_result().execute_command(request) == mav.MAV_RESULT_DENIED


def test_request_for_another_stream_or_camera_gets_no_address():
    harness = MavlinkHarness(video_stream_url=RTSP_URL).add_result()
    harness.deliver_message(build_command(REQUEST_MESSAGE, INFORMATION_ID, 2))
    harness.deliver_message(build_command(REQUEST_MESSAGE, INFORMATION_ID, to=(1, 100)))
    assert harness.run_for(1).autopilot.get_received("VIDEO_STREAM_INFORMATION") == []


@pytest.mark.parametrize(
    "url",
    [
        "rtsp://admin:SECRET@localhost/main",
        "rtsp://SECRET@localhost/main",
        "rtsp:/admin:SECRET@localhost/main",
        " rtsp://localhost/SECRET",
        "rtsp://admin:123/SECRET@localhost/main",
        "rtsp://localhost/main?auth=SECRET",
        "rtsp://localhost/main#SECRET",
        "rtsp://localhost/user=admin_password=SECRET",
        "rtsp://localhost/main%3Fauth%3DSECRET",
        "rtsp://localhost:65536/SECRET",
        "rtsp://0.0.0.0/SECRET",
        "rtsp://localhost/" + "SECRET" * 24,
        "rtp://0.0.0.0:5600?key=SECRET",
        "udp://0.0.0.0:5600?codec=h265",
        "udp://0.0.0.0:0",
        "rtp://127.0.0.1:5600",
    ],
)
def test_invalid_url_is_rejected_and_omitted_from_the_error(url):
    with pytest.raises(SettingError, match="video_stream_url") as error:
        MavlinkSettings(video_stream_url=url)
    assert "SECRET" not in str(error.value)
