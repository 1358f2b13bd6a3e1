"""The live console's guards and protocol, on the real server and tracking pipeline."""

import socket
from contextlib import ExitStack, closing
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest
from aiohttp import WSCloseCode, WSServerHandshakeError
from support.harnesses.live_console import ConsoleClient, PipelineConsole, get_frame_stamp
from support.harnesses.tracking import compute_iou
from support.harnesses.waiting import TIMEOUT_SECONDS, wait_until

from drci_ros.console import server
from drci_ros.console.connection import MAX_MESSAGE_BURST_COUNT, MAX_MESSAGE_BYTES
from drci_ros.console.live.image_stream import MAX_UNACKNOWLEDGED_COUNT
from drci_ros.core.boxes import Box
from drci_ros.core.candidates import DetectorCandidate
from drci_ros.images.frame import ensure_frame


@pytest.fixture
def frozen_rate_limits(monkeypatch):
    """Request it before the other fixtures."""
    monkeypatch.setattr("drci_ros.console.rate_limit.monotonic", lambda: 0.0)


@pytest.fixture
def console(monkeypatch):
    # The synchronous client answers a ping only while it receives.
    monkeypatch.setattr(server, "PING_PERIOD_SECONDS", 10 * TIMEOUT_SECONDS)
    with closing(PipelineConsole(history_seconds=0.5)) as console:
        yield console


@pytest.fixture
def client(console):
    with closing(ConsoleClient(console.link)) as client:
        yield client


@pytest.fixture
def viewer(console, client):
    viewer = client.open_viewer()
    wait_until(lambda: console.on_update)
    return viewer


@pytest.fixture
def first_image(console, viewer, scene_images):
    console.add_image(scene_images[0], get_frame_stamp(0))
    return viewer.show_image()


def connect_socket(client):
    return socket.create_connection(("127.0.0.1", urlsplit(client.origin).port), TIMEOUT_SECONDS)


@pytest.mark.parametrize("token", ["", "0" * 32, "%C3%A9", "%ff"])
def test_request_without_the_token_is_refused(console, client, token):
    for path in (f"/?token={token}", "/static/live.js", f"/{token}/static/live.js", "/favicon.ico"):
        status, _, body = client.fetch_path(path)
        assert status == 403
        assert client.token.encode() not in body
    for path in ("/socket", f"/{token}/socket", f"/socket?token={client.token}"):
        with pytest.raises(WSServerHandshakeError, match="403"):
            client.open_viewer(path)
    assert not console.calls


def test_foreign_origin_or_host_is_refused_despite_the_token(console, client):
    for headers in (
        {"Origin": "http://example.com"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": f"{client.origin}.example.com"},
        {"Host": "example.com"},
        {"Host": "example.com:8080", "Origin": "http://example.com:8080"},
        {"Host": "127.0.0.1.example.com"},
        {"Host": "example.com@127.0.0.1"},
    ):
        assert client.fetch_path(f"/?token={client.token}", **headers)[0] == 403
        with pytest.raises(WSServerHandshakeError, match="403"):
            client.open_viewer(**headers)
    assert not console.calls


def test_tunnel_port_and_computer_address_are_accepted(client):
    for host in ("localhost:9000", "192.168.144.5:8080", "[::1]:8080", socket.gethostname()):
        headers = {"Host": host, "Origin": f"http://{host}"}
        assert client.fetch_path(f"/?token={client.token}", **headers)[0] == 200


def test_responses_forbid_referrers_frames_and_foreign_scripts(client):
    for path in (f"/?token={client.token}", f"/{client.token}/static/live.js", "/"):
        _, headers, _ = client.fetch_path(path)
        assert headers["Referrer-Policy"] == "no-referrer"
        assert "Set-Cookie" not in headers
        policy = headers["Content-Security-Policy"]
        assert "default-src 'none'; script-src 'self';" in policy
        assert "frame-ancestors 'none'" in policy


def test_only_static_files_are_served(client):
    for name in ("..%2Fserver.py", "%2Fetc%2Fpasswd", "%00.js", "missing.js"):
        assert client.fetch_path(f"/{client.token}/static/{name}")[0] == 404


def test_malformed_request_does_not_log_the_token(client, caplog):
    with connect_socket(client) as connection:
        connection.sendall(f"GET /?token={client.token} x\r\n\r\n".encode())
        assert b" 400 " in connection.recv(100)
    assert client.token not in caplog.text


def test_idle_connections_do_not_lock_out_the_operator(client):
    with ExitStack() as stack:
        connection_count = server.MAX_UNAUTHENTICATED_CONNECTION_COUNT + 1
        connections = [stack.enter_context(connect_socket(client)) for _ in range(connection_count)]
        assert connections[0].recv(1) == b""
        assert client.fetch_path(f"/?token={client.token}")[0] == 200


@pytest.mark.parametrize(
    "text", ["", "[]", '{"type": 1}', "[" * 2000, f'{{"type": "{"x" * MAX_MESSAGE_BYTES}"}}']
)
def test_malformed_or_oversized_message_disconnects(console, viewer, text):
    viewer.send_text(text)
    viewer.receive_message("close")
    wait_until(lambda: console.calls == ["start_updates", "stop_updates"])


def test_excessive_message_rate_disconnects(frozen_rate_limits, viewer):
    for _ in range(MAX_MESSAGE_BURST_COUNT + 1):
        viewer.send_message("release")
    assert viewer.receive_message("close")["code"] == WSCloseCode.POLICY_VIOLATION


def test_viewer_count_is_limited(client):
    viewers = [client.open_viewer() for _ in range(server.MAX_VIEWER_COUNT)]
    assert client.open_viewer().receive_message("close")["code"] == WSCloseCode.TRY_AGAIN_LATER
    viewers[0].receive_message("heartbeat")


def test_image_has_the_exact_stamp_and_the_camera_size(first_image):
    assert first_image["stamp"] == str(get_frame_stamp(0))
    assert (first_image["width"], first_image["height"]) == (640, 480)
    assert cv2.imdecode(np.frombuffer(first_image["jpeg"], np.uint8), -1).shape == (480, 640, 3)


def test_frozen_viewer_gets_no_queue_and_does_not_affect_others(
    console, client, viewer, scene_images
):
    other_viewer = client.open_viewer()
    for index in range(6):
        console.add_image(scene_images[index], get_frame_stamp(index))
        assert other_viewer.show_image()["stamp"] == str(get_frame_stamp(index))
    viewer.flush_messages()
    images = [message for message in viewer.received if message["type"] == "image"]
    assert len(images) == MAX_UNACKNOWLEDGED_COUNT
    viewer.send_message("ack", id=images[-1]["id"], is_shown=True)
    assert viewer.receive_message("image")["stamp"] == str(get_frame_stamp(5))


def test_selection_applies_to_a_frame_held_beyond_the_history(
    console, viewer, first_image, scene, scene_images
):
    viewer.send_message("hold")
    viewer.flush_messages()
    for index in range(1, 100):
        console.add_image(scene_images[index], get_frame_stamp(index))
    assert compute_iou(scene.get_target_box(0), scene.get_target_box(100)) < 0.1
    assert viewer.select_target(first_image, box=scene.get_target_box(0))["outcome"] == "accepted"
    result = console.add_image(scene_images[100], get_frame_stamp(100)).result
    assert result.found
    assert compute_iou(result.box, scene.get_target_box(100)) > 0.5


def test_selection_applies_to_the_shown_frame_if_stamps_are_zero(
    console, viewer, scene, scene_images
):
    console.add_image(scene_images[0], 0)
    image = viewer.show_image()
    console.add_image(scene_images[8], 0)
    assert viewer.select_target(image, box=scene.get_target_box(0))["outcome"] == "accepted"
    result = console.add_image(scene_images[9], 0).result
    assert compute_iou(result.box, scene.get_target_box(9)) > 0.6


def test_invalid_selection_is_refused_with_its_reason(console, viewer, first_image):
    for fields, expected_text in (
        ({"box": [900, 0, 50, 50]}, "outside the 640x480 image"),
        ({"box": [5, 5, 0, 50]}, "empty"),
        ({"box": "1234"}, "four numbers"),
        ({"box": None}, "four numbers"),
        ({"point": [float("nan"), 1]}, "not finite"),
        ({}, "two numbers"),
    ):
        result = viewer.select_target(first_image, **fields)
        assert result["outcome"] == "refused"
        assert expected_text in result["text"]
    assert "no longer available" in viewer.select_target({"id": [7]}, point=[1, 1])["text"]
    assert console.pipeline.get_status().track_id == 0


def test_selection_rate_is_limited_but_stop_is_not(frozen_rate_limits, viewer, first_image):
    results = [viewer.select_target(first_image, box=[5, 5, 50, 50]) for _ in range(6)]
    assert "Too many selections" in results[-1]["text"]
    viewer.send_message("stop_tracking")
    assert viewer.receive_message("stop_result")["is_confirmed"]


@pytest.mark.parametrize("last_index", [9, 30], ids=["within_history", "beyond_history"])
def test_click_on_a_shown_candidate_starts_in_the_detected_frame(
    console, viewer, scene, scene_images, last_index
):
    box = scene.get_target_box(0)
    candidates = [
        DetectorCandidate(Box(0, 0, 640, 480), 1, "road"),
        DetectorCandidate(box, 0.5, "car"),
    ]
    for index in range(9):
        console.pipeline.add_image(ensure_frame(scene_images[index]), get_frame_stamp(index))
    console.pipeline.add_candidates(candidates, get_frame_stamp(0))
    console.add_image(scene_images[9], get_frame_stamp(9))
    image = viewer.show_image()
    assert [entry["label"] for entry in image["boxes"]] == ["road", "car"]
    viewer.send_message("hold")
    viewer.flush_messages()
    for index in range(10, last_index + 1):
        console.add_image(scene_images[index], get_frame_stamp(index))
    viewer.select_target(image, point=box.centre)
    assert console.results[-1].request[:3] == (box, get_frame_stamp(0), "car")
    report = console.add_image(scene_images[last_index + 1], get_frame_stamp(last_index + 1))
    assert compute_iou(report.result.box, scene.get_target_box(last_index + 1)) > 0.6


@pytest.mark.parametrize("state", ["ready", "following", "holding"])
def test_new_target_needs_confirmation_while_following_is_enabled(
    console, viewer, first_image, state
):
    console.add_diagnostics("follow", state, state=state)
    assert viewer.select_target(first_image, box=[5, 5, 50, 50])["outcome"] == "unconfirmed"
    assert "select_target" not in console.calls
    result = viewer.select_target(first_image, box=[5, 5, 50, 50], ends_following=True)
    assert result["outcome"] == "accepted"


def test_unanswered_stop_is_not_reported_as_done(console, viewer):
    console.is_follow_node_responding = False
    viewer.send_message("stop_following")
    result = viewer.receive_message("stop_result")
    assert not result["is_confirmed"]
    assert "remote control" in result["text"]


def test_stopped_camera_is_reported(viewer, first_image):
    status = viewer.receive_message("status", lambda status: status["stale_notice"])
    assert status["stale_notice"][0] == "No video"
    assert status["cards"]["tracker"]["state"] == "No images"
