"""`drci run` restarts its real processes after SIGKILL, with their changes and following off."""

import os
import re
import signal
import sys
import time
from pathlib import Path

import pytest
from support.harnesses.follow_flight import FOLLOW_SWITCH_CHANNEL, FollowTestDriver
from support.harnesses.node_pipeline import find_child_pid, start_run
from support.harnesses.parameters import create_parameter_clients
from support.harnesses.waiting import TIMEOUT_SECONDS
from support.mocks.autopilot import MockAutopilot

from drci_ros.nodes.launch.restart_policy import CRASH_EXIT_STATUS


def list_shared_memory(pid, name_pattern):
    """Returns the Fast DDS segments or ports whose lock files the process holds."""
    paths = [os.path.realpath(path) for path in Path(f"/proc/{pid}/fd").iterdir()]
    return {Path(path[:-3]) for path in paths if re.search(rf"/fast\w+_{name_pattern}_el$", path)}


@pytest.mark.timeout(300)
@pytest.mark.usefixtures("long_timeouts")
def test_following_stays_off_after_a_restart_although_the_switch_is_on(harness, scene_stream):
    with MockAutopilot("ardupilot") as autopilot:
        driver, aircraft = FollowTestDriver(harness, autopilot), autopilot.aircraft
        autopilot.gimbal.jam_at(-0.6)
        aircraft.parameters["GUID_TIMEOUT"] = 1.0
        aircraft.pwm_microseconds[FOLLOW_SWITCH_CHANNEL - 1] = 2000
        aircraft.take_off(20)
        start_run(
            harness,
            "follow",
            source=scene_stream.url,
            box=scene_stream.box,
            url=autopilot.url,
            field_of_view=40,
            fixed_lens=True,
            leash=10000,
            max_jump=100,
            follow_channel=FOLLOW_SWITCH_CHANNEL,
        )
        start_texts = {"perception": "listening to", "flight": "MAVLink on"}
        harness.wait_until(lambda: all(text in harness.log for text in start_texts.values()))
        tracker, follow, locator = create_parameter_clients(harness, "tracker", "follow", "locator")
        assert tracker.set_values(field_of_view=41).successful
        assert follow.set_values(max_speed=2.5, camera_delay=0.12).successful
        assert follow.set_values(max_speed=2).successful
        assert not follow.set_values(max_speed=1, stand_off=0).successful
        for name, start_text in start_texts.items():
            driver.start_following()
            pid = find_child_pid(harness.process.pid, name)
            segments = list_shared_memory(pid, "[0-9a-f]{16}")
            ports = list_shared_memory(pid, r"port\d+")
            assert bool(segments) == bool(ports) == (name == "perception")
            os.kill(pid, signal.SIGKILL)
            harness.wait_until(lambda text=start_text: harness.log.count(text) == 2)
            assert not any(path.exists() for path in segments)
            new_pid = find_child_pid(harness.process.pid, name)
            assert not ports & list_shared_memory(new_pid, r"port\d+")
            restart_time = time.monotonic()
            # The tracker has its box again, and the aircraft is still in Guided.
            driver.wait_until_not_inhibited()
            harness.spin_for(1)
            assert not any(any(item.velocity) for item in driver.get_setpoints_since(restart_time))
            assert driver.state == "off"
        assert tracker.get_value("field_of_view") == 41
        assert (follow.get_value("max_speed"), locator.get_value("camera_delay")) == (2, 0.12)
        autopilot.assert_only_allowed_messages()


def test_unexpected_exception_gives_the_crash_status(harness):
    script = (
        "import sys; from drci_ros.nodes import follow; "
        "follow.FollowNode._publish_diagnostics = lambda _: 1 / 0; sys.exit(follow.main())"
    )
    harness.spawn_process([sys.executable, "-c", script])
    assert harness.process.wait(TIMEOUT_SECONDS) == CRASH_EXIT_STATUS
    assert "ZeroDivisionError" in harness.log


def test_process_ends_if_its_dds_participant_hangs_at_exit(harness):
    # Like the livelock in Fast DDS, a call through PyDLL holds the GIL.
    script = (
        "import ctypes, sys; from drci_ros.nodes import follow; "
        "from drci_ros.nodes.common import process; process.DESTROY_TIMEOUT_SECONDS = 1; "
        "follow.FollowNode._publish_diagnostics = lambda _: 1 / 0; "
        "follow.FollowNode.destroy_node = lambda _: ctypes.PyDLL(None).pause(); "
        "sys.exit(follow.main())"
    )
    harness.spawn_process([sys.executable, "-c", script])
    assert harness.process.wait(TIMEOUT_SECONDS) == -signal.SIGALRM


@pytest.mark.timeout(300)
@pytest.mark.usefixtures("long_timeouts")
def test_full_disk_stops_only_the_recording(harness, scene_stream, tmp_path):
    start_run(
        harness,
        "tracker",
        source=scene_stream.url,
        box=scene_stream.box,
        record=True,
        record_folder=tmp_path / "flights",
        record_free_megabytes=10**9,
    )
    status = harness.wait_until(
        lambda: (item := harness.get_status("drci_recorder")) and item.level == item.ERROR and item
    )
    assert re.match(r"not recording to .* the disk has only \d+ MB free", status.message)
    harness.received["detection"].clear()
    harness.wait_until(lambda: len(harness.received["detection"]) > 10)
