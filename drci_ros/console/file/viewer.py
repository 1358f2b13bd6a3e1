"""One page's connection to the session. static/file.js is the other end."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from drci_ros.console.connection import Connection, Message, parse_selection
from drci_ros.console.file.frame_cursor import FrameCursor
from drci_ros.console.file.selections import Marker, Selection
from drci_ros.console.file.session import EditingSession
from drci_ros.console.jpeg import encode_jpeg
from drci_ros.core.boxes import Box, clip_box_to_image, validate_point_in_image
from drci_ros.core.errors import DrciError, ImageError, SettingError
from drci_ros.inference.click_model import load_shipped_click_model
from drci_ros.tracking.clicks import estimate_box_at_point

STATE_PERIOD_SECONDS = 0.2
# The longer side of a JPEG. A still image has more detail, for selecting a small target.
MAX_MOVING_SIDE_PIXELS, MAX_STILL_SIDE_PIXELS = 1280, 3840
BOX_DECIMAL_COUNT = 1
# While scrubbing, a keyframe replaces a frame that is within this fraction of the timeline.
MAX_SCRUB_ERROR_FRACTION = 0.02


class Viewer:
    """Handles one message at a time, so a page's requests cannot accumulate work."""

    def __init__(
        self, connection: Connection, session: EditingSession, finish: Callable[[], object]
    ) -> None:
        self._connection, self._session, self._finish = connection, session, finish
        self._cursor = FrameCursor(session.source)
        self._shown_index = session.frame_range.start
        self._sent_state: dict[str, object] = {}

    async def serve_page(self) -> None:
        session = self._session
        frame_range, times = session.frame_range, session.source.times
        await self._connection.send_message(
            "source",
            name=session.source.frame_source.path.absolute().name,
            first_index=frame_range[0],
            last_index=frame_range[-1],
            end_seconds=times[frame_range[-1]],
            frame_rate=session.source.frame_source.frame_rate,
            selections_name=str(session.selections_path),
            requires_labels=session.requires_labels,
        )
        state_task = asyncio.create_task(self._send_states())
        try:
            async for message in self._connection.receive_messages():
                try:
                    await self._handle_message(message)
                except (DrciError, OSError) as error:
                    await self._connection.send_message(
                        "error", request=message["type"], text=str(error)
                    )
        finally:
            state_task.cancel()

    async def _send_states(self) -> None:
        with suppress(ConnectionError):
            while True:
                await self._send_changed_state()
                await asyncio.sleep(STATE_PERIOD_SECONDS)

    async def _send_changed_state(self) -> None:
        session = self._session
        state = {**session.describe_state(), "shown": session.describe_frame(self._shown_index)}
        if state != self._sent_state:
            self._sent_state = state
            await self._connection.send_message("state", **state)

    async def _handle_message(self, message: Message) -> None:
        session = self._session
        match message["type"]:
            case "frame":
                await self._send_frame(message)
            case "propose":
                frame_index = self._parse_frame_index(message)
                box = await asyncio.to_thread(self._read_box, frame_index, message)
                await self._connection.send_message("proposal", frame_index=frame_index, box=box)
            case "select" | "absent" | "end" | "delete" | "undo":
                await asyncio.to_thread(self._apply_edit, message)
                await self._send_changed_state()
                await self._connection.send_message("accepted", request=message["type"])
            case "pause" | "resume":
                session.set_paused(message["type"] == "pause")
                await self._send_changed_state()
            case "save":
                session.request_save(message.get("include_labels") is True)
                await self._send_changed_state()
            case "finish" if session.saved_paths:
                await self._connection.send_message("finished")
                self._finish()

    def _apply_edit(self, message: Message) -> None:
        message_type = message["type"]
        if message_type == "undo":
            self._session.undo_edit()
            return
        if message_type == "delete":
            # A resumed selection can be outside the session's range.
            all_frames = range(self._session.source.frame_count)
            self._session.set_selection(self._parse_frame_index(message, all_frames), None)
            return
        frame_index = self._parse_frame_index(message)
        is_box = message_type == "select"
        target = self._read_box(frame_index, message) if is_box else Marker(message_type)
        self._session.set_selection(frame_index, Selection(frame_index, target))

    def _read_box(self, frame_index: int, message: Message) -> Box:
        """Returns the message's box, or the estimated box at its point, inside the image."""
        target, frame = parse_selection(message), self._cursor.read_frame(frame_index).frame
        if not isinstance(target, Box):
            point = validate_point_in_image(target, frame.size)
            target = estimate_box_at_point(load_shipped_click_model(), frame, point)
        box = clip_box_to_image(target, frame.size)
        return Box(*(round(value, BOX_DECIMAL_COUNT) for value in box))

    async def _send_frame(self, message: Message) -> None:
        """`is_latest`, `is_scrubbing` and `time_seconds` can override `frame_index`."""
        session, times = self._session, self._session.source.times
        frame_index = self._parse_frame_index(message)
        latest_frame = session.latest_frame if message.get("is_latest") else None
        if latest_frame:
            frame_index = latest_frame.frame_index
        elif message.get("is_scrubbing"):
            keyframe_index = session.source.find_keyframe_index(frame_index)
            max_error = MAX_SCRUB_ERROR_FRACTION * len(session.frame_range)
            if frame_index - keyframe_index < max_error and keyframe_index in session.frame_range:
                frame_index = keyframe_index
        elif isinstance(time_seconds := message.get("time_seconds"), float):
            due_index = int(np.searchsorted(times, time_seconds, "right")) - 1
            frame_index = min(max(frame_index, due_index), session.frame_range[-1])
        max_side = MAX_MOVING_SIDE_PIXELS if message.get("is_moving") else MAX_STILL_SIDE_PIXELS

        def encode_frame() -> tuple[tuple[int, int], bytes]:
            frame = (latest_frame or self._cursor.read_frame(frame_index)).frame
            return frame.size, encode_jpeg(frame, max_side)

        header: dict[str, object] = {"time_seconds": times[frame_index]}
        try:
            (header["width"], header["height"]), jpeg = await asyncio.to_thread(encode_frame)
        except ImageError as error:
            header["error"], jpeg = str(error), b""
        self._shown_index = frame_index
        await self._connection.send_image(header | session.describe_frame(frame_index), jpeg)

    def _parse_frame_index(self, message: Message, frame_range: range | None = None) -> int:
        frame_index = message.get("frame_index")
        frame_range = frame_range or self._session.frame_range
        if type(frame_index) is not int or frame_index not in frame_range:
            raise SettingError(
                f"frame_index must be an integer from {frame_range[0]} to {frame_range[-1]}"
            )
        return frame_index
