"""The live page in Chromium, through the real nodes."""

import re
import signal
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from playwright.sync_api import expect
from support.builders.ros_messages import build_header, build_image, parse_bounding_box
from support.harnesses.browser import browser, convert_to_page_point, drag_box, open_page  # noqa: F401
from support.harnesses.delay_proxy import DelayProxy
from support.harnesses.tracking import compute_iou
from support.harnesses.waiting import TIMEOUT_SECONDS

from drci_ros.console.address import find_printed_links
from drci_ros.ros.messages import convert_stamp_to_nanoseconds

# ruff: noqa: F811

NETWORK_DELAY_SECONDS = 0.5
MARKUP = "<img src=x onerror=alert(1)>"


class SceneCamera:
    """Publishes a frame only on request, so that a slow browser cannot change a test's result."""

    def __init__(self, harness, scene, images):
        self.index = -1
        self._harness, self._scene, self._images = harness, scene, images
        self._publisher = harness.create_camera()

    def publish_frames(self, count=1):
        """Returns the detections of the last frame."""
        for _ in range(count):
            self.index += 1
            message = build_image(self._images[self._get_scene_index(self.index)], self.index)
            detections = self._harness.process_image(self._publisher, message)
        return detections

    def publish_until(self, condition):
        self._harness.wait_until(lambda: (self.publish_frames(), condition())[1])

    def get_target_box(self, index=None):
        return self._scene.get_target_box(
            self._get_scene_index(self.index if index is None else index)
        )

    def get_shown_index(self, page):
        stamp = page.locator(".surface").get_attribute("data-stamp")
        stamps = [
            str(convert_stamp_to_nanoseconds(build_header(index).stamp))
            for index in range(self.index + 1)
        ]
        return stamps.index(stamp) if stamp else None

    def show_next_frame(self, page):
        self.publish_frames()
        self._harness.wait_until(lambda: self.get_shown_index(page) == self.index)

    def check_target_is_tracked(self):
        [detection] = self.publish_frames()
        assert compute_iou(parse_bounding_box(detection), self.get_target_box()) > 0.5

    def _get_scene_index(self, index):
        """The scene plays forwards and backwards."""
        last_index = len(self._images) - 1
        return last_index - abs(index % (2 * last_index) - last_index)


def get_state_badge(page, card="tracker"):
    return page.locator(f"#{card} .badge")


def check_layout(page):
    """The image and every button are on the screen, and the page does not scroll."""
    for element in page.locator(".surface, button:visible").all():
        expect(element).to_be_in_viewport(ratio=0.99)
    assert page.evaluate(
        "document.documentElement.scrollWidth <= innerWidth"
        " && document.documentElement.scrollHeight <= innerHeight"
    )


@pytest.fixture
def camera(harness, scene, scene_images):
    harness.start_tracker("-p", "history_seconds:=1.0", "-p", "image_timeout:=600.0")
    return SceneCamera(harness, scene, scene_images)


@pytest.fixture
def link(harness, camera):
    return find_printed_links(harness.log)[0]


@pytest.mark.parametrize("device", ["desktop", "phone"])
def test_drag_on_delayed_video_tracks_the_moving_target(harness, camera, link, open_page, device):
    port = urlsplit(link).port
    with closing(DelayProxy(port, NETWORK_DELAY_SECONDS)) as proxy:
        page = open_page(link.replace(f":{port}/", f":{proxy.port}/"), device)
        camera.show_next_frame(page)
        check_layout(page)
        box = camera.get_target_box()
        drag_box(page, box, (640, 480), before_release=lambda: camera.publish_frames(28))
        assert compute_iou(box, camera.get_target_box()) < 0.3
        harness.wait_until(lambda: "tracking" in harness.states)
        camera.check_target_is_tracked()
        camera.publish_until(lambda: get_state_badge(page).inner_text() == "Tracking")

        page.get_by_role("button", name="Stop tracking").click()
        harness.wait_until(lambda: harness.states[-1] == "idle")
        camera.publish_until(lambda: get_state_badge(page).inner_text() == "Stopped")
        assert not camera.publish_frames()


def test_keyboard_selects_on_an_image_held_beyond_the_history(harness, camera, link, open_page):
    page = open_page(link)
    camera.show_next_frame(page)
    box = camera.get_target_box()
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    hold_button = page.get_by_role("button", name="Hold image")
    expect(hold_button).to_have_attribute("aria-pressed", "true")
    expect(page.get_by_role("alert")).to_contain_text("Held")
    camera.publish_frames(90)
    assert camera.get_shown_index(page) == 0
    # The cursor starts at the centre, and a key moves it or a side of its box by 4 pixels.
    for distance, keys in (
        (box.centre[0] - 320, ("ArrowLeft", "ArrowRight")),
        (box.centre[1] - 240, ("ArrowUp", "ArrowDown")),
        (box.w / 2, ("", "Shift+ArrowRight")),
        (box.h / 2 - 2, ("", "Shift+ArrowUp")),
    ):
        for _ in range(round(abs(distance) / 4)):
            page.keyboard.press(keys[int(distance > 0)])
    page.keyboard.press("Enter")
    harness.wait_until(lambda: "tracking" in harness.states)
    camera.check_target_is_tracked()
    expect(hold_button).to_have_attribute("aria-pressed", "false")


def test_stopped_camera_freeze_and_restart_are_shown_and_survived(
    harness, camera, link, open_page, scene, scene_images
):
    page = open_page(link, "phone")
    notice = page.get_by_role("alert")
    camera.show_next_frame(page)
    expect(notice).to_contain_text("No video")

    harness.process.send_signal(signal.SIGSTOP)
    try:
        expect(notice).to_contain_text(re.compile("Not responding|Disconnected"))
        expect(get_state_badge(page)).to_have_text("Unknown")
    finally:
        harness.process.send_signal(signal.SIGCONT)
    expect(notice).to_contain_text("No video")

    harness.process.terminate()
    harness.process.wait(TIMEOUT_SECONDS)
    expect(notice).to_contain_text("Disconnected")
    page.get_by_role("button", name="Stop tracking").tap()
    expect(page.locator("#message")).to_contain_text("not sent")

    harness.spawn_tracker()
    expect(page.locator("#message")).to_contain_text("restarted")
    assert find_printed_links(harness.log) == [link]
    camera = SceneCamera(harness, scene, scene_images)
    camera.publish_frames(2)
    camera.show_next_frame(page)
    page.touchscreen.tap(*convert_to_page_point(page, camera.get_target_box().centre, (640, 480)))
    harness.wait_until(lambda: "tracking" in harness.states)
    camera.check_target_is_tracked()


def test_follow_node_is_shown_and_stopped(harness, camera, link, open_page):
    harness.spawn_node("follow")
    page = open_page(link, "phone_landscape")
    expect(page.locator("#follow")).to_contain_text("Cannot start:")
    check_layout(page)
    page.get_by_role("button", name="Stop following").tap()
    expect(page.locator("#message")).to_have_text("Following stopped.")


def test_new_target_is_confirmed_while_following_and_texts_stay_text(
    harness, camera, link, open_page
):
    page = open_page(link, "phone_landscape")
    publisher = harness.node.create_publisher(DiagnosticArray, "/diagnostics", 10)
    status = DiagnosticStatus(
        name=f"{harness.namespace[1:]}/drci_follow",
        message=f"holding: {MARKUP}",
        values=[KeyValue(key="state", value="holding")],
    )

    def publish_follow_status():
        publisher.publish(DiagnosticArray(status=[status]))
        return MARKUP in page.locator("#follow").text_content()

    harness.wait_until(publish_follow_status)
    camera.show_next_frame(page)
    drag_box(page, camera.get_target_box(), (640, 480))
    expect(page.get_by_role("alertdialog")).to_contain_text("ends following")
    check_layout(page)
    page.get_by_role("button", name="Keep following").tap()
    expect(page.get_by_role("alertdialog")).to_be_hidden()
    assert not camera.publish_frames()

    camera.show_next_frame(page)
    drag_box(page, camera.get_target_box(), (640, 480))
    page.get_by_role("button", name="Change target").tap()
    harness.wait_until(lambda: "tracking" in harness.states)
    camera.check_target_is_tracked()
