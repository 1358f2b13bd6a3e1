"""The MAVLink node's gimbal control, link handling and start-up checks."""

import hashlib
import math
import random
import signal

import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from geometry_msgs.msg import QuaternionStamped, TwistStamped
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from support.harnesses.mavlink import COMPANION, build_command
from support.harnesses.waiting import TIMEOUT_SECONDS
from support.mocks.autopilot import (
    GROUND_STATION,
    MockAutopilot,
    build_quaternion,
    pack_message,
)
from support.mocks.gimbal import NO_OWNER

from drci_ros.nodes.common.gimbal_limits import subscribe_to_gimbal_limits
from drci_ros.ros import topics
from drci_ros.ros.messages import convert_stamp_to_nanoseconds

PASSPHRASE = "correct horse"


class FakeGimbalNode:
    """Publishes `rates`, as (left, down) in rad/s, at 50 Hz unless it is None."""

    def __init__(self, harness):
        self.rates, self._clock = None, harness.node.get_clock()
        self.publisher = harness.node.create_publisher(TwistStamped, "drci_gimbal/rates", 10)
        harness.node.create_timer(0.02, self._publish_rates)

    def _publish_rates(self):
        if self.rates:
            message = TwistStamped()
            message.header.stamp = self._clock.now().to_msg()
            message.twist.angular.z, message.twist.angular.y = map(float, self.rates)
            self.publisher.publish(message)


def start_mavlink_node(harness, autopilot, **parameters):
    gimbal_node = FakeGimbalNode(harness)
    harness.subscribe_to_topic(QuaternionStamped, "gimbal_attitude")
    harness.subscribe_to_topic(QuaternionStamped, "vehicle_attitude")
    node = harness.spawn_node("mavlink", url=autopilot.url, **parameters)
    harness.wait_until(
        lambda: (
            harness.received["gimbal_attitude"] and gimbal_node.publisher.get_subscription_count()
        )
    )
    return node, gimbal_node


def wait_for_status(harness, level, expected_text):
    def has_status():
        status = harness.get_status("drci_mavlink")
        return status and status.level == level and expected_text in status.message

    harness.wait_until(has_status)


def is_last_attitude_close(messages, expected):
    quaternion = messages[-1].quaternion
    return (
        abs(
            sum(
                a * b
                for a, b in zip(
                    (quaternion.w, quaternion.x, quaternion.y, quaternion.z), expected, strict=True
                )
            )
        )
        > 1 - 1e-6
    )


@pytest.mark.parametrize("firmware_name", ["px4", "ardupilot"])
def test_rates_turn_the_gimbal_and_stop_on_timeout_and_sigint(harness, firmware_name):
    with MockAutopilot(firmware_name, system=7) as autopilot:
        autopilot.attitude = (0.1, 0.2, 0.5)
        node, gimbal_node = start_mavlink_node(harness, autopilot, gimbal_rate_limit=30)
        gimbal_node.rates = (9, 0.25)
        harness.wait_until(lambda: autopilot.gimbal.yaw < -0.2)
        assert autopilot.gimbal.owner == (7, 105)

        gimbal_node.rates = None
        harness.wait_until(lambda: autopilot.gimbal.owner == NO_OWNER)
        harness.wait_until(lambda: not autopilot.gimbal.is_moving)
        gimbal_quaternion = build_quaternion(0, -autopilot.gimbal.pitch, -autopilot.gimbal.yaw)
        harness.wait_until(
            lambda: is_last_attitude_close(harness.received["gimbal_attitude"], gimbal_quaternion)
        )
        assert is_last_attitude_close(
            harness.received["vehicle_attitude"], build_quaternion(0.1, -0.2, math.pi / 2 - 0.5)
        )

        gimbal_node.rates = (-0.125, 0)
        harness.wait_until(lambda: autopilot.gimbal.is_moving)
        node.send_signal(signal.SIGINT)
        harness.wait_until(lambda: node.poll() is not None and autopilot.gimbal.owner == NO_OWNER)
        assert node.returncode == 0


def test_mount_limits_reach_the_gimbal_node_and_are_intersected_with_its_own(harness):
    with MockAutopilot("px4", mount="px4-pwm") as autopilot:
        received_limits = []
        subscribe_to_gimbal_limits(
            harness.node, topics.GIMBAL_EFFECTIVE_LIMITS, received_limits.append
        )
        harness.spawn_node("flight", url=autopilot.url, max_pan=90.0)
        expected = pytest.approx(list(map(math.radians, (-179.5, 90, -45, 45))))
        harness.wait_until(lambda: received_limits and list(received_limits[-1]) == expected)


def test_node_survives_corrupt_packets_link_loss_and_reboot(harness):
    with MockAutopilot() as autopilot:
        _, gimbal_node = start_mavlink_node(harness, autopilot, autopilot_timeout=0.5)
        gimbal_node.rates, generator = (0.25, 0), random.Random(0)
        for _ in range(100):
            autopilot.send_bytes(
                generator.choice([b"", b"\xfd", b"\xfe"]) + generator.randbytes(200)
            )
        harness.wait_until(lambda: autopilot.gimbal.is_moving)

        autopilot.is_transmit_disabled = True
        wait_for_status(harness, DiagnosticStatus.ERROR, "no autopilot is connected")
        harness.wait_until(lambda: autopilot.gimbal.owner == NO_OWNER)
        harness.wait_until(lambda: not autopilot.gimbal.is_moving)

        autopilot.reboot()
        autopilot.is_transmit_disabled = False
        harness.wait_until(lambda: autopilot.gimbal.is_moving and autopilot.intervals[30] == 0.02)
        autopilot.gimbal.owner = GROUND_STATION
        wait_for_status(harness, DiagnosticStatus.WARN, "255/190 controls the gimbal")


def test_messages_queued_while_suspended_are_stale(harness):
    with MockAutopilot("ardupilot") as autopilot:
        node, gimbal_node = start_mavlink_node(harness, autopilot)
        attitudes = harness.received["vehicle_attitude"]
        gimbal_node.rates = (0.25, 0)
        harness.wait_until(lambda: autopilot.gimbal.is_moving)
        node.send_signal(signal.SIGSTOP)
        harness.spin_for(0.1)
        gimbal_node.rates, autopilot.attitude = (0, 0.5), (0, 0, 1)
        autopilot.send_message(build_command(2004, 0.5, 0.5))
        harness.spin_for(0.3)
        gimbal_node.rates, autopilot.is_transmit_disabled = None, True
        harness.spin_for(0.5)
        resume_stamp = harness.node.get_clock().now().nanoseconds
        node.send_signal(signal.SIGCONT)
        harness.wait_until(lambda: autopilot.gimbal.owner == NO_OWNER)
        assert all(abs(setpoint.pitch) < 1e-4 for setpoint in autopilot.gimbal.setpoints)
        assert all(
            convert_stamp_to_nanoseconds(entry.header.stamp) < resume_stamp for entry in attitudes
        )
        harness.wait_until(lambda: autopilot.get_received("COMMAND_ACK"))
        assert [entry.message.result for entry in autopilot.get_received("COMMAND_ACK")] == [4]

        autopilot.is_transmit_disabled = False
        harness.wait_until(
            lambda: is_last_attitude_close(attitudes, build_quaternion(yaw=math.pi / 2 - 1))
        )


def test_signing_key_signs_output_and_rejects_unsigned_input(harness, tmp_path):
    (tmp_path / "key").write_text(PASSPHRASE + "\n")
    key = hashlib.sha256(PASSPHRASE.encode()).digest()
    with MockAutopilot(key=key) as autopilot:
        start_mavlink_node(harness, autopilot, signing_key_file=str(tmp_path / "key"))
        signed = pack_message(build_command(521), GROUND_STATION, key)
        forged = pack_message(build_command(2010), GROUND_STATION, bytes(32))
        for packet in (pack_message(build_command(2010), GROUND_STATION), forged, signed, signed):
            autopilot.send_bytes(packet)
        autopilot.send_message(build_command(400, to=COMPANION), sender=(254, 190))
        harness.wait_until(lambda: len(autopilot.get_received("COMMAND_ACK")) >= 2)
        assert [entry.message.command for entry in autopilot.get_received("COMMAND_ACK")] == [
            521,
            400,
        ]

        def has_values(**expected):
            status = harness.get_status("drci_mavlink")
            return status and expected.items() <= {(item.key, item.value) for item in status.values}

        harness.wait_until(lambda: has_values(autopilot="connected", badly_signed_packets="3"))
        autopilot.is_transmit_disabled = True
        harness.wait_until(lambda: has_values(autopilot="silent"))
        assert "another key" not in harness.get_status("drci_mavlink").message
    assert PASSPHRASE not in harness.log
    assert key.hex() not in harness.log


@pytest.mark.parametrize(
    ("parameters", "cause"),
    [
        ({"use_sim_time": True}, "use_sim_time is refused"),
        (
            {"use_sim_time": True, "simulated_link": True, "url": "/dev/ttyMOCK"},
            "use_sim_time is refused",
        ),
        ({"url": "flight.tlog"}, "is not udpout"),
    ],
)
def test_invalid_parameters_prevent_start(harness, parameters, cause):
    with MockAutopilot() as autopilot:
        node = harness.spawn_node("mavlink", **{"url": autopilot.url} | parameters)
        assert node.wait(TIMEOUT_SECONDS) == 1
        assert not autopilot.received
    assert cause in harness.log
    assert "Traceback" not in harness.log


def test_use_sim_time_cannot_be_enabled_at_runtime(harness):
    with MockAutopilot() as autopilot:
        start_mavlink_node(harness, autopilot)
        client = harness.node.create_client(SetParameters, "drci_mavlink/set_parameters")
        harness.wait_until(client.service_is_ready)
        harness.spin_for(0.3)
        parameter = Parameter("use_sim_time", value=True).to_parameter_msg()
        future = client.call_async(SetParameters.Request(parameters=[parameter]))
        harness.wait_until(future.done)
        assert "use_sim_time is refused" in future.result().results[0].reason
        harness.received["gimbal_attitude"].clear()
        harness.wait_until(lambda: harness.received["gimbal_attitude"])
        assert harness.received["gimbal_attitude"][-1].header.stamp.sec


def test_commands_expire_while_simulated_time_is_paused(harness):
    with MockAutopilot() as autopilot:
        _, gimbal_node = start_mavlink_node(
            harness, autopilot, use_sim_time=True, simulated_link=True
        )
        message = TwistStamped()
        message.twist.angular.z = 0.25
        harness.wait_until(
            lambda: gimbal_node.publisher.publish(message) or autopilot.gimbal.is_moving
        )
        harness.wait_until(lambda: not autopilot.gimbal.is_moving)
