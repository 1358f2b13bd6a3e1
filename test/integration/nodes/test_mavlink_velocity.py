"""The velocity setpoints that the MAVLink node sends after its process was suspended."""

import signal
import sys
import time
from pathlib import Path

import pytest
from geometry_msgs.msg import TwistStamped
from support.mocks.autopilot import MockAutopilot

SUSPEND_SECONDS = 0.5
# The node suspends itself after the gate has accepted its third non-zero setpoint, just before the
# write. No software check can cover that interval.
SELF_SUSPENDING_NODE_SCRIPT = """
import itertools, signal
from drci_ros.mavlink.link import MavlinkConnection
from drci_ros.nodes import mavlink

send_message, setpoint_counter = MavlinkConnection.send_message, itertools.count(1)

def suspend_and_send(connection, *args):
    if any(getattr(argument, "vx", 0) for argument in args) and next(setpoint_counter) == 3:
        signal.raise_signal(signal.SIGSTOP)
    return send_message(connection, *args)

MavlinkConnection.send_message = suspend_and_send
mavlink.main()
"""


class FakeFollowNode:
    """Publishes `forward_speed` in m/s at 20 Hz, unless it is None."""

    def __init__(self, harness, forward_speed):
        self.forward_speed = forward_speed
        self._clock = harness.node.get_clock()
        self._publisher = harness.node.create_publisher(TwistStamped, "drci_follow/cmd_vel", 5)
        harness.node.create_timer(0.05, self._publish_command)

    def _publish_command(self):
        if self.forward_speed is not None:
            command = TwistStamped()
            command.header.stamp = self._clock.now().to_msg()
            command.twist.linear.x = self.forward_speed
            self._publisher.publish(command)


@pytest.fixture
def autopilot():
    with MockAutopilot("ardupilot") as autopilot:
        autopilot.aircraft.take_off()
        autopilot.aircraft.mode = "GUIDED"
        yield autopilot


def is_suspended(process):
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def test_commands_queued_while_suspended_are_not_sent(harness, autopilot):
    follow_node = FakeFollowNode(harness, forward_speed=0.0)
    process = harness.spawn_node("mavlink", url=autopilot.url)
    harness.wait_until(lambda: autopilot.setpoints)
    process.send_signal(signal.SIGSTOP)
    harness.wait_until(lambda: is_suspended(process))
    follow_node.forward_speed = 1.0
    harness.spin_for(SUSPEND_SECONDS)
    follow_node.forward_speed = None
    harness.spin_for(SUSPEND_SECONDS)
    process.send_signal(signal.SIGCONT)
    harness.spin_for(1)
    assert not any(any(setpoint.velocity) for setpoint in autopilot.setpoints)

    follow_node.forward_speed = 1.0
    harness.wait_until(lambda: any(autopilot.setpoints[-1].velocity))


def test_setpoint_interrupted_before_its_write_is_followed_only_by_zeros(harness, autopilot):
    follow_node = FakeFollowNode(harness, forward_speed=1.0)
    arguments = ["--ros-args", "-r", f"__ns:={harness.namespace}", "-p", f"url:={autopilot.url}"]
    harness.spawn_process([sys.executable, "-c", SELF_SUSPENDING_NODE_SCRIPT, *arguments])
    try:
        harness.wait_until(lambda: is_suspended(harness.process))
        follow_node.forward_speed = None
        harness.spin_for(SUSPEND_SECONDS)
        resume_time = time.monotonic()
    finally:
        harness.process.send_signal(signal.SIGCONT)

    def get_later_setpoints():
        return [setpoint for setpoint in autopilot.setpoints if setpoint.time > resume_time]

    harness.wait_until(lambda: len(get_later_setpoints()) >= 4)
    interrupted, *later = get_later_setpoints()
    print(f"the first zero followed after {1000 * (later[0].time - interrupted.time):.1f} ms")
    assert any(interrupted.velocity)
    assert not any(any(setpoint.velocity) for setpoint in later)
