"""Runs `follow` with recording for an hour, or for SOAK_MINUTES: `scripts/test -m soak -rP`.

Each round restarts the H.264 camera at another size, selects the target, enables following,
interrupts the link, and tracks through blackouts. The first rounds also restart a process.
"""

import itertools
import math
import os
import re
import time
from collections import Counter, defaultdict
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from diagnostic_msgs.msg import DiagnosticStatus
from support.harnesses.follow_flight import FollowTestDriver
from support.harnesses.node_pipeline import LOOP_FRAME_COUNT, NodePipeline
from support.harnesses.streams import StreamHarness, find_free_port
from support.mocks.autopilot import MockAutopilot

from drci_ros.simulation.scene import SyntheticScene
from drci_ros.simulation.settings import SceneSettings

SOAK_SECONDS = 60 * float(os.environ.get("SOAK_MINUTES", 60))
pytestmark = [pytest.mark.soak, pytest.mark.timeout(SOAK_SECONDS + 600)]

IMAGE_SIZES = ((480, 270), (640, 480), (960, 540))
ROUND_SECONDS = 15
# The camera plays its frames forwards and backwards: 8 s of the scene, then a blackout of 1 s.
SCENE_FRAME_COUNT, BLACK_FRAME_COUNT = 120, 15
LINK_OUTAGE_SECONDS = 1.0
# A process's memory may differ by this much between the second quarter and the last.
MAX_MEMORY_GROWTH_MEGABYTES = 10
MAX_RESULT_GAP_SECONDS = 1.0
PARAMETERS = {
    "field_of_view": 40,
    "fixed_lens": True,
    "leash": 10000,
    "max_jump": 100,
    "record_folder": "flights",
    "record_megabytes": 100,
}


def read_resident_megabytes(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) * 1024 / 1e6


def render_clip(size):
    """Returns the camera's frames, and a box that is valid for each frame with the target."""
    scene = SyntheticScene(SceneSettings(*size))
    loop = [scene.render_image(index) for index in range(LOOP_FRAME_COUNT)]
    images = list(itertools.islice(itertools.cycle(loop + loop[::-1]), SCENE_FRAME_COUNT))
    images += [np.zeros_like(loop[0])] * BLACK_FRAME_COUNT
    return images, scene.get_target_box(LOOP_FRAME_COUNT // 2)


class SoakRun:
    def __init__(self, harness, autopilot):
        self.harness, self.autopilot = harness, autopilot
        self.driver = FollowTestDriver(harness, autopilot)
        self.port = find_free_port()
        self.counts, self.memory = Counter(), defaultdict(list)
        self.max_result_gap_seconds = 0.0
        harness.subscribe_to_topic(DiagnosticStatus, "drci_follow/events")
        autopilot.gimbal.jam_at(math.radians(-35))
        autopilot.aircraft.take_off(20)
        source = f"rtsp://127.0.0.1:{self.port}/main"
        self.pipeline = NodePipeline(
            harness, "follow", PARAMETERS, source=source, url=autopilot.url, record="true"
        )

    def restart_process(self, name):
        self.pipeline.processes[name].kill()
        self.pipeline.processes[name].wait()
        self.pipeline.start_process(name)
        self.counts.update(process_restarts=1)

    def run_round(self, size):
        harness, end_time = self.harness, time.monotonic() + ROUND_SECONDS
        images, box = render_clip(size)
        with closing(StreamHarness(harness.output_directory)) as streams:
            streams.serve_rtsp(images, self.port)
            harness.wait_until(lambda: len(harness.received["detections"]) > 10)
            self.driver.retry_until(lambda: self.select_target(box))
            self.driver.start_following()
            self.autopilot.is_transmit_disabled = True
            harness.spin_for(LINK_OUTAGE_SECONDS)
            self.autopilot.is_transmit_disabled = False
            harness.received["state"].clear()
            harness.wait_until(lambda: "lost" in harness.states)
            harness.spin_for(max(end_time - time.monotonic(), 3))
            self.record_round()
        harness.spin_for(0.5)
        self.counts.update(
            re.sub(r":.*", "", event.message) for event in harness.received["events"]
        )
        for received in (*harness.received.values(), self.autopilot.received):
            received.clear()

    def select_target(self, box):
        """Returns whether the target is tracked, which fails during a blackout."""
        self.harness.select_box(box)
        self.harness.spin_for(1.2)
        return self.harness.states[-1:] == ["tracking"]

    def record_round(self):
        for name, process in self.pipeline.processes.items():
            assert process.poll() is None, self.harness.log
            self.memory[name].append(read_resident_megabytes(process))
        stamps = [
            item.header.stamp.sec + item.header.stamp.nanosec / 1e9
            for item in self.harness.received["detections"]
        ]
        self.max_result_gap_seconds = max(self.max_result_gap_seconds, *np.diff(stamps[10:]))
        states = self.harness.states
        is_reacquired = "tracking" in states[states.index("lost") :]
        self.counts.update(rounds=1, frames=len(stamps), reacquired=is_reacquired)


def test_processes_run_without_leaks_or_stalls(harness):
    start_time = time.monotonic()
    with MockAutopilot("ardupilot") as autopilot:
        soak = SoakRun(harness, autopilot)
        process_names = itertools.cycle(soak.pipeline.processes)
        for size in itertools.cycle(IMAGE_SIZES):
            soak.run_round(size)
            elapsed_fraction = (time.monotonic() - start_time) / SOAK_SECONDS
            if elapsed_fraction > 1:
                break
            # A later restart would hide a leak from the comparison of the quarters.
            if elapsed_fraction < 0.15:
                soak.restart_process(next(process_names))
    print(dict(soak.counts), f"max result gap {soak.max_result_gap_seconds:.2f} s")
    growth = {}
    for name, megabytes in soak.memory.items():
        quarters = [max(quarter) for quarter in np.array_split(megabytes, 4)]
        growth[name] = quarters[-1] - quarters[1]
        print(name, "MB by quarter:", *(f"{value:.0f}" for value in quarters))
    assert "Traceback" not in harness.log
    assert soak.max_result_gap_seconds < MAX_RESULT_GAP_SECONDS
    assert soak.counts["reacquired"] > 0.8 * soak.counts["rounds"]
    assert max(growth.values()) < MAX_MEMORY_GROWTH_MEGABYTES
