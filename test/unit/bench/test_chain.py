import sys
from types import SimpleNamespace

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.harnesses.bench_tables import parse_bench_tables

from drci_ros.bench.chain import runner, trial
from drci_ros.bench.chain.analysis import (
    compute_on_target_fraction,
    compute_step_latencies,
    compute_yaw_rates,
)
from drci_ros.bench.chain.rows import Row, Task
from drci_ros.bench.chain.rtp_sender import SentFrame
from drci_ros.bench.chain.tables import format_chain_tables
from drci_ros.bench.chain.trial import TrialResult, run_trial
from drci_ros.bench.chain.video import encode_video, render_scene_images
from drci_ros.core.boxes import Box
from drci_ros.core.errors import DrciError
from drci_ros.core.process_usage import MemoryUsage
from drci_ros.core.rotations import convert_euler_to_quaternion

# Sends gimbal commands, but reports no box.
UNTRACKED_SCRIPT = """
import os, sys, time
os.environ["MAVLINK20"] = "1"
from pymavlink import mavutil
link = mavutil.mavlink_connection(sys.argv[1], dialect="common")
while True:
    link.mav.gimbal_manager_set_attitude_send(1, 1, 0, 0, [float("nan")] * 4, 0, 0, 0.1)
    time.sleep(0.02)
"""


@pytest.fixture(scope="module")
def video():
    return encode_video(render_scene_images(), "480p", "small")


@pytest.fixture(scope="module")
def sent_frames(video):
    return [SentFrame(index / 30, frame) for index, frame in enumerate(video.loop)]


def test_video_decodes_without_delay_across_segments_and_boxes_cover_the_car(video):
    decoder = av.CodecContext.create("h264", "r")
    decoder.thread_count = 1
    for frame in 2 * video.lead_in + 2 * video.loop + video.lead_in:
        (decoded,) = decoder.decode(av.Packet(frame.data))
        x, y, w, h = map(round, frame.box)
        assert (
            decoded.to_ndarray()[480:]
            .reshape(2, 240, 427)[1, y // 2 : (y + h) // 2, x // 2 : (x + w) // 2]
            .mean()
            > 140
        )  # The red chroma.
    assert video.bit_rate == pytest.approx(1e6, rel=0.15)


def test_step_directions_match_the_motion_of_the_box(video):
    frames = video.lead_in + 2 * video.loop
    shifts = np.diff([frame.box.centre[0] for frame in frames])
    expected_shifts = [0.3 * 0.08 * 480 * frame.step_direction for frame in frames[1:]]
    assert shifts == pytest.approx(expected_shifts, abs=1)
    assert sum(abs(frame.step_direction) for frame in video.loop) == 16


@settings(max_examples=30, derandomize=True, deadline=None)
@given(delay=st.floats(0.001, 0.15), gain=st.floats(0.1, 10), offset=st.floats(-1, 1))
def test_latency_is_the_delay_of_a_noisy_controller(sent_frames, delay, gain, offset):
    noise = np.random.default_rng(0).uniform(-1, 1, len(sent_frames))
    rates = [
        (sent.sent_at + delay, offset + gain * (sent.frame.box.centre[0] + error))
        for sent, error in zip(sent_frames, noise, strict=True)
    ]
    assert compute_step_latencies(sent_frames, rates)[1:] == pytest.approx([delay] * 14)


@pytest.mark.parametrize("gain", [0, -1])
def test_constant_or_reversed_rates_have_no_latency(sent_frames, gain):
    rates = [(sent.sent_at + 0.01, gain * sent.frame.box.x) for sent in sent_frames]
    assert set(compute_step_latencies(sent_frames, rates)) == {None}
    assert set(compute_step_latencies(sent_frames, [])) == {None}


def test_rate_of_an_angle_setpoint_is_its_change_per_second():
    commands = [
        (time, SimpleNamespace(q=convert_euler_to_quaternion(yaw, -0.6)))
        for time, yaw in ((1.0, 0.1), (1.02, 0.11), (1.03, 0.1))
    ]
    assert np.array(compute_yaw_rates(commands)) == pytest.approx(
        np.array([(1.02, 0.5), (1.03, -1)])
    )


def test_on_target_fraction_excludes_lost_wrong_and_stale_boxes(sent_frames):
    boxes = [(sent.sent_at, sent.frame.box) for sent in sent_frames[::6]]
    assert compute_on_target_fraction(sent_frames, boxes) == 1
    assert compute_on_target_fraction(sent_frames, boxes[:1]) == 15 / len(sent_frames)
    for box in (None, Box(0, 0, 40, 40)):
        assert compute_on_target_fraction(sent_frames, [(time, box) for time, _ in boxes]) == 0


def test_tables_compare_rows_within_each_round():
    def build_result(*core_fractions, **values):
        loads = {f"process_{index}": load for index, load in enumerate(core_fractions)}
        return TrialResult(loads, dict.fromkeys(loads, MemoryUsage(50, 70)), **values)

    values = {"frame_fraction": 1, "latencies_seconds": [0.01, None], "command_rate": 30}
    results = {
        "decode": [build_result(0.1 * scale) for scale in (1, 2, 3)],
        "script": [build_result(0.3 * scale) for scale in (1, 2, 3)],
        "gimbal": [build_result(0.15 * scale, 0.05 * scale, **values) for scale in (1, 2, 3)],
    }
    tables = parse_bench_tables("\n\n".join(format_chain_tables("chain: test", results)))
    expected = "gimbal 40.0 20.0-60.0 20.0 0.50 100 140 10.0 10.0 3/6 100 30 -"
    assert list(tables["chain"][2].values()) == expected.split()
    assert [row["% of a core"] for row in tables["processes"]] == ["30.0", "10.0"]


def test_row_that_does_not_track_is_an_error(video, monkeypatch):
    monkeypatch.setattr(trial, "WARM_UP_SECONDS", 0)
    row = Row(
        Task.STEER, lambda inputs: [sys.executable, "-c", UNTRACKED_SCRIPT, inputs.mavlink_url]
    )
    with pytest.raises(DrciError, match="only 0% of the frames were on the target"):
        run_trial(row, video, 1)


def test_row_that_exits_is_an_error_with_its_output(video, monkeypatch):
    monkeypatch.setattr(runner, "encode_video", lambda *_: video)
    rows = {"broken": Row(Task.STEER, lambda _: [sys.executable, "-c", "exit('no camera')"])}
    with pytest.raises(DrciError, match=r"row broken failed at 480p.* status 1\n +no camera$"):
        runner.run_chain_benchmark(rows, None, ["480p"], ["small"], 1, 2)
