"""The live page's protocol. static/live.js is the other end.

The page sends:
    ack {id, is_shown}: It has received the image `id`, and shows it unless it holds another.
    hold, release: It starts or ends holding the image that it shows.
    select {frame_id, box or point, ends_following}: Answered by `selection_result`.
    stop_tracking, stop_following: Answered by `stop_result`.

The server also sends images, and `status` after each change.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

from drci_ros.console.connection import Connection, Message, parse_selection
from drci_ros.console.live.backend import FrameUpdate, NodeDiagnostics, TrackerBackend, Update
from drci_ros.console.live.explanations import explain_fault
from drci_ros.console.live.feed import Feed
from drci_ros.console.live.image_stream import ImageStream
from drci_ros.console.live.status import TRACKER_CARDS, StatusBoard
from drci_ros.console.rate_limit import RateLimit
from drci_ros.core.errors import BoxError
from drci_ros.pipeline.pipeline import ShownImage
from drci_ros.pipeline.state import StatusReason, TrackingState

# Detects the timeouts, which no event reports.
STATUS_POLL_PERIOD_SECONDS = 0.25
# For all viewers together, because each selection pauses tracking while it catches up.
MAX_SELECTION_RATE_HZ = 1
MAX_SELECTION_BURST_COUNT = 5
MAX_DELAY_SECONDS = 1.5
FOLLOW_STOP_FAILURE_TEXT = (
    "The follow node did not answer. Take over with the remote control, or stop tracking."
)


class LiveConsole:
    """The state that the viewers share. It receives updates only while there is a viewer.

    Args:
        on_viewers_change: Called with whether there is a viewer.
    """

    def __init__(self, backend: TrackerBackend, on_viewers_change: Callable[[bool], None]) -> None:
        self.backend = backend
        self.feed, self.board = Feed(), StatusBoard()
        self.selection_limit = RateLimit(MAX_SELECTION_RATE_HZ, MAX_SELECTION_BURST_COUNT)
        self._on_viewers_change = on_viewers_change
        self._viewers: list[_Viewer] = []

    async def serve_viewer(self, connection: Connection) -> None:
        if not self._viewers:
            loop = asyncio.get_running_loop()
            self.backend.start_updates(
                lambda update: loop.call_soon_threadsafe(self._add_update, update)
            )
            self._on_viewers_change(True)
        self._viewers.append(viewer := _Viewer(self, connection))
        try:
            await viewer.serve_connection()
        finally:
            self._viewers.remove(viewer)
            if not self._viewers:
                self.backend.stop_updates()
                self.feed, self.board = Feed(), StatusBoard()
                self._on_viewers_change(False)

    def _add_update(self, update: Update) -> None:
        if not self._viewers:
            return
        if isinstance(update, FrameUpdate):
            self.feed.add_frame(update, time.monotonic())
        elif isinstance(update, NodeDiagnostics):
            self.board.add_diagnostics(update, time.monotonic())
        else:
            self.board.tracker_status = update
        for viewer in self._viewers:
            viewer.add_update(update)


class _Viewer:
    def __init__(self, console: LiveConsole, connection: Connection) -> None:
        self._console = console
        self._connection = connection
        self._stream = ImageStream(console.feed)
        self._wake_event = asyncio.Event()
        self._is_status_due = False
        self._follow_stop_task: asyncio.Task[None] | None = None

    async def serve_connection(self) -> None:
        tasks = [asyncio.create_task(job()) for job in (self._send_updates, self._poll_status)]
        try:
            async for message in self._connection.receive_messages():
                await self._handle_message(message)
        finally:
            for task in tasks:
                task.cancel()

    def add_update(self, update: Update) -> None:
        if isinstance(update, FrameUpdate):
            self._stream.add_expiring_frame(update.oldest_frame)
        else:
            self._is_status_due = True
        self._wake_event.set()

    async def _poll_status(self) -> None:
        while True:
            await asyncio.sleep(STATUS_POLL_PERIOD_SECONDS)
            self._is_status_due = True
            self._wake_event.set()

    async def _send_updates(self) -> None:
        """Sends the newest state, so a viewer that blocks this task only misses updates."""
        sent_status = None
        with suppress(ConnectionError):
            while await self._wake_event.wait():
                self._wake_event.clear()
                if image := self._stream.take_image(time.monotonic()):
                    await self._connection.send_image(*image)
                if self._is_status_due:
                    self._is_status_due = False
                    if (status := self._build_status(time.monotonic())) != sent_status:
                        await self._connection.send_message("status", **status)
                        sent_status = status

    def _build_status(self, now: float) -> dict[str, object]:
        feed, board = self._console.feed, self._console.board
        reason = board.tracker_status.reason
        has_images = feed.has_images(now) and reason is not StatusReason.NO_IMAGES
        cards = board.build_cards(has_images, now)
        delay_seconds = self._stream.compute_delay(now)
        stale_notice = None
        if not has_images:
            stale_notice = "No video", board.explain_missing_images(now)
        elif feed.is_repeating:
            cards["tracker"] = card = TRACKER_CARDS[StatusReason.FROZEN_FEED]
            stale_notice = card.state, card.detail
        elif delay_seconds > MAX_DELAY_SECONDS:
            stale_notice = "Video delayed", "The network or this device is too slow."
        return {
            "cards": {name: card._asdict() for name, card in cards.items()},
            "stale_notice": stale_notice,
            "delay_seconds": round(delay_seconds, 1),
            "has_target": board.tracker_status.state is not TrackingState.IDLE,
            "is_target_lost": reason is StatusReason.TARGET_LOST,
            "is_following_enabled": board.is_following_enabled,
        }

    async def _handle_message(self, message: Message) -> None:
        match message["type"]:
            case "ack":
                is_shown = message.get("is_shown") is True
                self._stream.acknowledge_frame(message.get("id"), is_shown, time.monotonic())
            case "hold":
                self._stream.hold_frame(time.monotonic())
            case "release":
                self._stream.release_frame()
            case "select":
                outcome, text = await self._select_target(message)
                await self._connection.send_message("selection_result", outcome=outcome, text=text)
            case "stop_tracking":
                await self._console.backend.stop_tracking()
                await self._send_stop_result(True, "Tracking stopped.")
            # A task, so that a follow node that does not answer cannot delay `stop_tracking`.
            case "stop_following" if not self._follow_stop_task or self._follow_stop_task.done():
                self._follow_stop_task = asyncio.create_task(self._stop_following())

    async def _select_target(self, message: Message) -> tuple[str, str]:
        """Returns `accepted`, `refused` or `unconfirmed`, and a text for the operator."""
        console, frame = self._console, self._stream.shown_frame
        if not frame or frame.frame_id != message.get("frame_id"):
            return "refused", "The image of this selection is no longer available."
        try:
            selection = parse_selection(message)
        except BoxError as error:
            return "refused", explain_fault("", str(error))
        if console.board.is_following_enabled and message.get("ends_following") is not True:
            return "unconfirmed", "A new target ends following, until the pilot enables it again."
        if not console.selection_limit.try_acquire():
            return "refused", "Too many selections. Try again in a second."
        frames, update = self._stream.list_selection_frames(), frame.update
        shown = ShownImage(frames, update.candidates, update.candidate_frames)
        result = await console.backend.select_target(selection, shown)
        if result.is_accepted:
            return "accepted", "Target selected."
        return "refused", explain_fault("", result.detail)

    async def _stop_following(self) -> None:
        is_confirmed = await self._console.backend.stop_following()
        with suppress(ConnectionError):
            text = "Following stopped." if is_confirmed else FOLLOW_STOP_FAILURE_TEXT
            await self._send_stop_result(is_confirmed, text)

    async def _send_stop_result(self, is_confirmed: bool, text: str) -> None:
        await self._connection.send_message("stop_result", is_confirmed=is_confirmed, text=text)
