"""Makes the stream, the link and each process fail while the aircraft follows a target.

The images do not depend on the aircraft and the gimbal is jammed, so both controllers stay active.
`pytest -rP` shows each stop's delay. The gate's unit tests check the exact timing.
"""

import math
import time
from signal import SIGCONT, SIGKILL, SIGSTOP, SIGTERM

import pytest
from support.harnesses.follow_flight import MAX_STOP_SECONDS, FollowTestDriver
from support.harnesses.node_pipeline import NodePipeline
from support.mocks.autopilot import MockAutopilot

from drci_ros.nodes.launch.values import get_parameter_specs

AUTOPILOT_TIMEOUT_SECONDS = 1.0


class FailureTestDriver(FollowTestDriver):
    def __init__(self, harness, autopilot, stream):
        super().__init__(harness, autopilot)
        autopilot.gimbal.jam_at(math.radians(-35))
        self.aircraft.parameters["GUID_TIMEOUT"] = AUTOPILOT_TIMEOUT_SECONDS
        self.aircraft.take_off(20)
        self.parameters = {
            "source": stream.url,
            "box": str(stream.box),
            "field_of_view": 40,
            "url": autopilot.url,
            "attitude_rate": 25,
            "fixed_lens": True,
            "leash": 10000,
            "max_jump": 100,
        }

    def get_node_parameters(self, node_name):
        """A single node rejects the parameters of other nodes."""
        names = self.parameters.keys() & get_parameter_specs(node_name).keys()
        return {name: self.parameters[name] for name in names}

    def expect_stop_after_signal(self, name, process, signal_number):
        self.expect_zero_setpoints(
            f"{name} {signal_number.name}", lambda: process.send_signal(signal_number)
        )
        self.wait_for_status_text("Follow (holding|stopped|ended)")

    def expect_following_disabled(self):
        """Checks that the aircraft stays still although nothing inhibits following."""
        start_time = time.monotonic()
        self.wait_until_not_inhibited()
        self.harness.spin_for(MAX_STOP_SECONDS)
        assert not any(any(setpoint.velocity) for setpoint in self.get_setpoints_since(start_time))

    def expect_autopilot_timeout_stop(self, label, inject_fault):
        fault_time = self.inject_fault_while_moving(inject_fault)
        self.harness.wait_until(lambda: not any(self.aircraft.commanded_velocity))
        stop_seconds = time.monotonic() - fault_time
        print(f"{self.aircraft.firmware_name}, {label}: {1000 * stop_seconds:.0f} ms, by timeout")
        assert stop_seconds < AUTOPILOT_TIMEOUT_SECONDS + MAX_STOP_SECONDS

    def expect_gimbal_stop_only(self, process, signal_number):
        """Following needs only the gimbal's attitude, and a target that stays in view."""
        label = f"gimbal {signal_number.name}"
        self.harness.wait_until(lambda: self.autopilot.gimbal.is_commanded)
        fault_time = self.inject_fault_while_moving(lambda: process.send_signal(signal_number))
        self.harness.spin_for(MAX_STOP_SECONDS)
        self.harness.wait_until(lambda: not self.autopilot.gimbal.is_commanded)
        stop_seconds = self.autopilot.gimbal.setpoints[-1].time - fault_time
        print(f"{self.aircraft.firmware_name}, {label}: {1000 * stop_seconds:.0f} ms, gimbal only")
        assert stop_seconds < MAX_STOP_SECONDS
        self.start_following()


@pytest.mark.timeout(400)
@pytest.mark.parametrize("firmware_name", ["px4", "ardupilot"])
def test_aircraft_stops_when_the_stream_the_link_or_a_process_fails(
    harness, scene_stream, firmware_name
):
    with MockAutopilot(firmware_name) as autopilot:
        driver = FailureTestDriver(harness, autopilot, scene_stream)
        pipeline = NodePipeline(harness, "follow", driver.parameters, source=scene_stream.url)
        processes = pipeline.processes
        for name, process in (
            ("stream", scene_stream.process),
            ("perception", processes["perception"]),
        ):
            driver.expect_stop_after_signal(name, process, SIGSTOP)
            process.send_signal(SIGCONT)
        _suspend_flight_process(driver, processes["flight"])
        _drop_link(driver)

        driver.expect_zero_setpoints("perception SIGKILL", processes["perception"].kill)
        driver.wait_for_status_text("Follow ended: tracker exited")
        pipeline.start_process("perception")
        driver.expect_following_disabled()
        driver.expect_autopilot_timeout_stop("flight SIGKILL", processes["flight"].kill)
        pipeline.start_process("flight")
        driver.expect_following_disabled()
        driver.expect_stop_after_signal("stream", scene_stream.process, SIGKILL)
        autopilot.assert_only_allowed_messages()


def test_flight_process_stops_all_motion_and_tells_the_pilot_when_it_exits(harness, scene_stream):
    with MockAutopilot("ardupilot") as autopilot:
        driver = FailureTestDriver(harness, autopilot, scene_stream)
        pipeline = NodePipeline(harness, "follow", driver.parameters, source=scene_stream.url)
        flight_process = pipeline.processes["flight"]
        driver.expect_zero_setpoints("flight SIGTERM", lambda: flight_process.send_signal(SIGTERM))
        driver.wait_for_status_text("Follow stopped: drci_mavlink shut down")
        harness.wait_until(lambda: flight_process.poll() == 0)
        assert not autopilot.gimbal.is_commanded


@pytest.mark.timeout(400)
def test_aircraft_stops_when_a_standalone_node_fails(harness, scene_stream):
    with MockAutopilot("px4") as autopilot:
        driver = FailureTestDriver(harness, autopilot, scene_stream)
        nodes = {
            name: harness.spawn_node(name, **driver.get_node_parameters(name))
            for name in ("mavlink", "follow", "gimbal", "tracker", "camera")
        }
        driver.expect_stop_after_signal("follow", nodes["follow"], SIGSTOP)
        nodes["follow"].send_signal(SIGCONT)
        driver.wait_for_status_text("Follow ended: follow node stalled")
        driver.expect_gimbal_stop_only(nodes["gimbal"], SIGKILL)
        driver.expect_stop_after_signal("tracker", nodes["tracker"], SIGKILL)


def _suspend_flight_process(driver, flight_process):
    driver.expect_autopilot_timeout_stop(
        "flight SIGSTOP", lambda: flight_process.send_signal(SIGSTOP)
    )
    # The aircraft may have stopped early on a hold. Let every queued command expire regardless.
    driver.harness.spin_for(MAX_STOP_SECONDS)
    resume_time = time.monotonic()
    flight_process.send_signal(SIGCONT)
    # SIGSTOP can arrive between the gate's check and the socket write. That one setpoint is then
    # sent on resumption, and a zero must follow. test_mavlink_velocity.py tests both cases exactly.
    driver.harness.wait_until(
        lambda: any(
            not any(setpoint.velocity) for setpoint in driver.get_setpoints_since(resume_time)
        )
    )
    first_setpoints = driver.get_setpoints_since(resume_time)[:2]
    assert not all(any(setpoint.velocity) for setpoint in first_setpoints)


def _drop_link(driver):
    autopilot = driver.autopilot
    driver.expect_zero_setpoints(
        "no telemetry", lambda: setattr(autopilot, "is_transmit_disabled", True)
    )
    driver.wait_for_status_text("Follow holding: no ")
    autopilot.is_transmit_disabled = False
    driver.expect_autopilot_timeout_stop(
        "link dropped",
        lambda: vars(autopilot).update(is_transmit_disabled=True, is_receive_disabled=True),
    )
    autopilot.is_transmit_disabled = autopilot.is_receive_disabled = False
