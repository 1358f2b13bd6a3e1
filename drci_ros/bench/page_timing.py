"""`drci bench --seeking`: times the page of `drci track` on long 1080p videos."""

import asyncio
import re
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import aiohttp
import av
import click
import numpy as np

from drci_ros.bench.cases import FRAME_RATE, RESOLUTIONS, get_scene
from drci_ros.bench.tables import format_table
from drci_ros.core.errors import DrciError
from drci_ros.core.process_usage import read_cpu_seconds, read_peak_megabytes

TITLE = "page: `drci track` on a 1080p H.264 file, from a request to its image"
DURATIONS_MINUTES = (1, 10)
SEEK_COUNT = 30
SCENE_IMAGE_COUNT = 26


class Encoding(NamedTuple):
    keyframe_interval_frames: int
    b_frame_count: int
    megabits_per_second: int


# A stream, a camera's memory card, and the default of FFmpeg's libx264.
ENCODINGS = (Encoding(60, 0, 4), Encoding(30, 0, 12), Encoding(250, 3, 4))


def run_page_benchmark() -> None:
    rows = []
    with TemporaryDirectory(prefix="drci_bench_") as directory:
        group_path, path = Path(directory, "group.mp4"), Path(directory, "video.mp4")
        for encoding in ENCODINGS:
            _encode_picture_group(group_path, encoding)
            for minutes in DURATIONS_MINUTES:
                _repeat_picture_group(group_path, path, minutes * 60 * FRAME_RATE)
                cells = {
                    "GOP": str(encoding.keyframe_interval_frames),
                    "B-frames": str(encoding.b_frame_count),
                    "minutes": str(minutes),
                    "file MB": f"{path.stat().st_size / 1e6:.0f}",
                }
                rows.append(cells | _time_page(path))
    click.echo(format_table(TITLE, rows, "GOP"))


def _encode_picture_group(path: Path, encoding: Encoding) -> None:
    """Writes one closed group of pictures, which `_repeat_picture_group` copies."""
    frame_count, b_frame_count, megabits_per_second = encoding
    kilobits_per_second = 1000 * megabits_per_second
    options = {
        "preset": "superfast",
        # At this quality, the video always reaches the bit rate limit.
        "crf": "1",
        "x264-params": f"keyint={frame_count}:scenecut=0:bframes={b_frame_count}:b-adapt=0"
        f":vbv-maxrate={kilobits_per_second}:vbv-bufsize={kilobits_per_second // 4}",
    }
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FRAME_RATE, options)
        stream.codec_context.width, stream.codec_context.height = RESOLUTIONS["1080p"]
        # Slice threads would split each frame into several slices.
        stream.codec_context.thread_type = "FRAME"
        for index, frame in enumerate(islice(_render_looped_frames(), frame_count)):
            frame.pts = index
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))


def _render_looped_frames() -> Iterator[av.VideoFrame]:
    images = (get_scene().render_image(index) for index in range(SCENE_IMAGE_COUNT))
    frames = [av.VideoFrame.from_ndarray(np.asarray(image, np.uint8), "bgr24") for image in images]
    return cycle([*frames, *frames[-2:0:-1]])


def _repeat_picture_group(group_path: Path, path: Path, frame_count: int) -> None:
    with av.open(str(group_path)) as group, av.open(str(path), "w") as container:
        stream = container.add_stream_from_template(group.streams.video[0])
        packets = [packet for packet in group.demux() if packet.size]
        group_ticks = len(packets) * (packets[0].duration or 0)
        for index, original in enumerate(islice(cycle(packets), frame_count)):
            offset = index // len(packets) * group_ticks
            packet = av.Packet(bytes(original))
            packet.pts, packet.dts = (original.pts or 0) + offset, (original.dts or 0) + offset
            packet.time_base, packet.duration = original.time_base, original.duration
            packet.stream, packet.is_keyframe = stream, original.is_keyframe
            container.mux(packet)


def _time_page(path: Path) -> dict[str, str]:
    """Runs the command in a new process, and requests frames as its page does."""
    command = [sys.executable, "-m", "drci_ros", "track", path.name, "--no-browser"]
    start_time = time.perf_counter()
    with subprocess.Popen(command, cwd=path.parent, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            matches = (re.search(r"(http://\S+/)\?token=(\S+)", line) for line in process.stdout)
            if not (match := next(filter(None, matches), None)):
                raise DrciError("`drci track` exited before it printed its link")
            socket_url = f"{match[1]}{match[2]}/socket"
            end_times, cpu_times = np.transpose(
                asyncio.run(_request_frames(socket_url, process.pid))
            )
            peak_megabytes = read_peak_megabytes(process.pid)
        finally:
            process.terminate()
    seek_seconds, step_seconds = np.split(np.diff(end_times), 2)
    seek_cpu_seconds = np.diff(cpu_times)[:SEEK_COUNT]
    return {
        "open s": f"{end_times[0] - start_time:.2f}",
        "seek ms": f"{1000 * np.median(seek_seconds):.0f}",
        "max seek ms": f"{1000 * seek_seconds.max():.0f}",
        "seek CPU ms": f"{1000 * np.median(seek_cpu_seconds):.0f}",
        "max CPU ms": f"{1000 * seek_cpu_seconds.max():.0f}",
        "step ms": f"{1000 * np.median(step_seconds):.0f}",
        "memory MB": f"{peak_megabytes:.0f}",
    }


async def _request_frames(socket_url: str, pid: int) -> Sequence[tuple[float, float]]:
    """Requests the first frame, random frames, and as many consecutive frames.

    Returns:
        For each image, its arrival time and the CPU time of the process `pid`.
    """
    async with aiohttp.ClientSession() as client, client.ws_connect(socket_url) as websocket:
        while (message := await websocket.receive_json())["type"] != "source":
            pass
        indices = np.random.default_rng(0).integers(
            0, message["last_index"] - SEEK_COUNT, SEEK_COUNT
        )
        steps = indices[-1] + 1 + np.arange(SEEK_COUNT)
        end_times = []
        for frame_index in [0, *indices.tolist(), *steps.tolist()]:
            await websocket.send_json({"type": "frame", "frame_index": frame_index})
            async for received in websocket:
                if received.type is aiohttp.WSMsgType.BINARY:
                    break
            else:
                raise DrciError(f"`drci track` disconnected before it sent frame {frame_index}")
            end_times.append((time.perf_counter(), read_cpu_seconds(pid)))
        return end_times
