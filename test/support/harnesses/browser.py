"""Playwright on the system's Chromium. Import the fixtures `browser` and `open_page`."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from support.harnesses.waiting import TIMEOUT_SECONDS

# Otherwise, each window also renders the browser's own interface, which takes seconds.
CHROMIUM_ARGUMENTS = [
    "--disable-gpu",
    "--disable-features=InitialWebUI,WebUIOmniboxAimPopup,WebUIOmniboxPopup",
]
# A finger that lifts while it moves starts a fling, and Chromium then ignores the next tap.
FINGER_REST_MILLISECONDS = 150
PHONE_OPTIONS = {"has_touch": True, "is_mobile": True, "device_scale_factor": 2}
DEVICES = {
    "desktop": {"viewport": {"width": 1280, "height": 720}},
    "phone": {"viewport": {"width": 390, "height": 664}, **PHONE_OPTIONS},
    "phone_landscape": {"viewport": {"width": 750, "height": 340}, **PHONE_OPTIONS},
}


@pytest.fixture(scope="module")
def browser():
    """Module scope, because Playwright's running event loop makes `asyncio.run` fail."""
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not executable_path:
        pytest.skip("Chromium is not installed")
    expect.set_options(timeout=1000 * TIMEOUT_SECONDS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path, args=CHROMIUM_ARGUMENTS)


@pytest.fixture
def open_page(browser):
    """Returns `open_page(link, device)`. A script error or a CSP violation fails the test."""
    contexts, errors = [], []

    def record_policy_violation(message):
        if "Content Security Policy" in message.text:
            errors.append(message.text)

    def open_link(link, device="desktop"):
        contexts.append(browser.new_context(**DEVICES[device]))
        page = contexts[-1].new_page()
        page.on("pageerror", errors.append)
        page.on("console", record_policy_violation)
        page.goto(link)
        return page

    yield open_link
    for context in contexts:
        context.close()
    assert not errors


def convert_to_page_point(page, point, image_size):
    """Converts `point` from the pixels of an image of `image_size` to the page's."""
    bounds = page.locator(".surface").bounding_box()
    return (
        bounds["x"] + point[0] / image_size[0] * bounds["width"],
        bounds["y"] + point[1] / image_size[1] * bounds["height"],
    )


def drag_box(page, box, image_size, before_release=lambda: None):
    """Drags over `box`, which is in the image's pixels: with a finger on a phone."""
    x, y, width, height = box
    start = convert_to_page_point(page, (x, y), image_size)
    end = convert_to_page_point(page, (x + width, y + height), image_size)
    if not page.evaluate("navigator.maxTouchPoints"):
        page.mouse.move(*start)
        page.mouse.down()
        page.mouse.move(*end, steps=3)
        before_release()
        page.mouse.up()
        return
    session = page.context.new_cdp_session(page)
    for event_type, points in (("touchStart", [start]), ("touchMove", [end]), ("touchEnd", [])):
        if not points:
            before_release()
            page.wait_for_timeout(FINGER_REST_MILLISECONDS)
        touch_points = [{"x": x, "y": y} for x, y in points]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
