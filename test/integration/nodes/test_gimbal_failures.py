"""Makes the stream, the link and each process fail while the gimbal turns.

`pytest -rP` shows each stop's delay. The controller's unit tests check the exact timing.
"""

import time
from signal import SIGCONT, SIGKILL, SIGSTOP

import numpy as np
import pytest
from support.harnesses.node_pipeline import NodePipeline
from support.mocks.autopilot import MockAutopilot

# It includes the gimbal's own lag.
MAX_STOP_SECONDS = 1.0


class GimbalTestDriver:
    def __init__(self, harness, autopilot):
        self.harness, self.autopilot = harness, autopilot

    def wait_for_motion(self):
        gimbal = self.autopilot.gimbal
        setpoint_count = len(gimbal.setpoints)
        self.harness.wait_until(
            lambda: len(gimbal.setpoints) > setpoint_count + 10 and gimbal.is_moving
        )

    def expect_stop(self, label, inject_fault):
        self.wait_for_motion()
        fault_time = time.monotonic()
        inject_fault()
        self.harness.spin_for(1.6)
        gimbal = self.autopilot.gimbal
        print(f"{label}: at rest after {1000 * (gimbal.moved_at - fault_time):.0f} ms")
        assert gimbal.moved_at - fault_time < MAX_STOP_SECONDS, label
        assert not gimbal.is_commanded, label

    def expect_stop_after_signal(self, name, process, signal_number):
        self.expect_stop(f"{name} {signal_number.name}", lambda: process.send_signal(signal_number))

    def expect_uninterrupted_commands(self, label):
        self.wait_for_motion()
        start_index = len(self.autopilot.gimbal.setpoints)
        self.harness.spin_for(1.0)
        times = [command.time for command in self.autopilot.gimbal.setpoints[start_index - 1 :]]
        max_gap_seconds = max(np.diff([*times, time.monotonic()]))
        print(f"{label}: at most {1000 * max_gap_seconds:.0f} ms between commands")
        assert max_gap_seconds < MAX_STOP_SECONDS, label


@pytest.mark.timeout(300)
def test_gimbal_stops_on_each_failure_and_resumes_afterwards(harness, scene_stream):
    with MockAutopilot("px4") as autopilot:
        driver = GimbalTestDriver(harness, autopilot)
        pipeline = NodePipeline(
            harness,
            "gimbal",
            {"box": str(scene_stream.box), "record_folder": "bags", "record_free_megabytes": 0},
            source=scene_stream.url,
            url=autopilot.url,
            field_of_view="60",
            record="true",
        )
        processes = pipeline.processes
        harness.wait_until(lambda: harness.get_status("drci_recorder"))
        driver.wait_for_motion()
        # It stays suspended during the next failures, so that its socket buffers fill.
        processes["recorder"].send_signal(SIGSTOP)

        for name, process in (
            ("stream", scene_stream.process),
            ("perception", processes["perception"]),
        ):
            driver.expect_stop_after_signal(name, process, SIGSTOP)
            process.send_signal(SIGCONT)
        driver.expect_stop("link", lambda: setattr(autopilot, "is_transmit_disabled", True))
        autopilot.is_transmit_disabled = False
        driver.expect_stop_after_signal("stream", scene_stream.process, SIGKILL)
        scene_stream.start_sender()

        driver.expect_uninterrupted_commands("recorder SIGSTOP")
        processes["recorder"].kill()
        driver.expect_uninterrupted_commands("recorder SIGKILL")

        driver.expect_stop_after_signal("perception", processes["perception"], SIGKILL)
        pipeline.start_process("perception")
        driver.wait_for_motion()
        driver.expect_stop_after_signal("flight", processes["flight"], SIGKILL)
        assert "Traceback" not in harness.log
