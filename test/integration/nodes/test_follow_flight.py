"""The real follow and MAVLink nodes fly the mock autopilot, over UDP."""

import signal

import pytest
from geometry_msgs.msg import TwistStamped
from support.harnesses.follow_flight import (
    FIXED_CAMERA_PARAMETERS,
    FOLLOW_SWITCH_CHANNEL,
    FakeTracker,
    FollowTestDriver,
)
from support.harnesses.follow_scenario import check_complete_flight
from support.mocks.autopilot import MockAutopilot

from drci_ros.vehicle.go_to import DESTINATION_MESSAGE_ID


@pytest.mark.timeout(300)
@pytest.mark.parametrize("firmware_name", ["px4", "ardupilot"])
def test_follow_engages_moves_and_stops_for_each_reason(harness, firmware_name):
    with MockAutopilot(firmware_name, system=7) as autopilot:
        driver = FollowTestDriver(harness, autopilot)
        fake_tracker = FakeTracker(harness, autopilot.aircraft)
        mavlink_process = harness.spawn_node("mavlink", url=autopilot.url)
        harness.spawn_node(
            "follow",
            **FIXED_CAMERA_PARAMETERS,
            follow_channel=FOLLOW_SWITCH_CHANNEL,
            longest_loss=2,
        )
        check_complete_flight(driver, fake_tracker, "drci_mavlink")
        subscription = harness.subscribe_to_topic(TwistStamped, "drci_follow/cmd_vel", 1)
        driver.retry_until(lambda: driver.start_following() or harness.received["cmd_vel"])
        harness.node.destroy_subscription(subscription)
        # In base_link, TF would turn a forward velocity into a descent as the aircraft tilts.
        assert harness.received["cmd_vel"][0].header.frame_id == "level_heading"
        driver.expect_zero_setpoints(
            "mavlink SIGINT", lambda: mavlink_process.send_signal(signal.SIGINT)
        )
        driver.wait_for_status_text("Follow stopped: drci_mavlink shut down")
        harness.wait_until(lambda: DESTINATION_MESSAGE_ID not in autopilot.intervals)
        autopilot.assert_only_allowed_messages()
