"""The live console on the real tracking pipeline without ROS, and a client of its protocol."""

import asyncio
import json
from contextlib import ExitStack
from urllib.parse import parse_qs, urlsplit

import aiohttp
from support.harnesses.waiting import TIMEOUT_SECONDS

from drci_ros import Tracker
from drci_ros.console.access import AccessPolicy, generate_token
from drci_ros.console.address import Address, format_links, open_listener
from drci_ros.console.live.backend import FrameUpdate, NodeDiagnostics
from drci_ros.console.live.thread import ConsoleThread
from drci_ros.images.frame import ensure_frame
from drci_ros.pipeline.pipeline import TrackingPipeline
from drci_ros.pipeline.selection_result import SelectionRequest
from drci_ros.pipeline.settings import HistorySettings

# Odd, and above 2**53, so that a JavaScript number cannot hold it.
FIRST_STAMP = 1_800_000_000_000_000_001
FRAME_PERIOD_NANOSECONDS = 33_333_334


def get_frame_stamp(index):
    return FIRST_STAMP + index * FRAME_PERIOD_NANOSECONDS


class PipelineConsole:
    """A TrackerBackend and its server.

    Attributes:
        calls: The name of each method that the console has called.
    """

    def __init__(self, history_seconds=2.5):
        self.calls, self.results, self.on_update = [], [], None
        self.is_follow_node_responding = True
        settings = HistorySettings(history_seconds=history_seconds)
        self.pipeline = TrackingPipeline(Tracker(), settings, lambda _: None, self.results.append)
        self._listener = open_listener(Address("127.0.0.1", 0))
        policy = AccessPolicy(generate_token())
        [self.link] = format_links(self._listener, policy.token)
        self._thread = ConsoleThread(self._listener, policy, self, lambda _: None)
        self._thread.start()

    def close(self):
        self._thread.stop_serving()
        self._listener.close()

    def add_image(self, image, stamp):
        report = self.pipeline.add_image(ensure_frame(image), stamp)
        if on_update := self.on_update:
            on_update(self.pipeline.get_status())
            on_update(FrameUpdate.from_pipeline(self.pipeline, report))
        return report

    def add_diagnostics(self, node_type, summary, is_ok=True, is_error=False, **values):
        self.on_update(NodeDiagnostics(node_type, is_ok, is_error, summary, values))

    def start_updates(self, on_update):
        self.calls.append("start_updates")
        self.on_update = on_update

    def stop_updates(self):
        self.calls.append("stop_updates")
        self.on_update = None

    async def select_target(self, selection, shown):
        self.calls.append("select_target")
        self.pipeline.select_target(SelectionRequest(selection, shown.frames[0].stamp), shown)
        return self.results[-1]

    async def stop_tracking(self):
        self.calls.append("stop_tracking")
        self.pipeline.stop_tracking()

    async def stop_following(self):
        self.calls.append("stop_following")
        return self.is_follow_node_responding


class ConsoleClient:
    """A synchronous client for the link of a console."""

    def __init__(self, link):
        parts = urlsplit(link)
        self.origin = f"http://{parts.netloc}"
        [self.token] = parse_qs(parts.query)["token"]
        self._loop = asyncio.new_event_loop()
        self._exit_stack = ExitStack()
        self._exit_stack.callback(self._loop.close)
        self._session = self._run(self._create_session())
        self._exit_stack.callback(lambda: self._run(self._session.close()))

    def close(self):
        self._exit_stack.close()

    def fetch_path(self, path, method="GET", **headers):
        """Returns the status, the headers and the body."""

        async def send_request():
            async with self._session.request(method, self.origin + path, headers=headers) as reply:
                return reply.status, reply.headers, await reply.read()

        return self._run(send_request())

    def open_viewer(self, path=None, **headers):
        """Raises aiohttp.WSServerHandshakeError if the server refuses."""
        url = self.origin + (f"/{self.token}/socket" if path is None else path)
        return ViewerClient(self._run(self._session.ws_connect(url, headers=headers)), self._run)

    async def _create_session(self):
        return aiohttp.ClientSession()

    def _run(self, awaitable):
        async def wait_with_timeout():
            return await asyncio.wait_for(awaitable, TIMEOUT_SECONDS)

        return self._loop.run_until_complete(wait_with_timeout())


class ViewerClient:
    """`received` has every message. An image is its header, with the type `image` and `jpeg`."""

    def __init__(self, websocket, run):
        self.received = []
        self._websocket, self._run = websocket, run

    def close(self):
        self._run(self._websocket.close())

    def send_message(self, message_type, **fields):
        self.send_text(json.dumps({"type": message_type, **fields}))

    def send_text(self, text):
        self._run(self._websocket.send_str(text))

    def receive_message(self, message_type, condition=lambda _: True):
        """Skips other messages. The end of the connection has the type `close` and a `code`."""
        return self._run(self._receive_matching(message_type, condition))

    def show_image(self, condition=lambda _: True):
        """Acknowledges images as a page does, until one meets `condition`."""
        while True:
            image = self.receive_message("image")
            self.send_message("ack", id=image["id"], is_shown=True)
            if condition(image):
                return image

    def select_target(self, image, **fields):
        self.send_message("select", frame_id=image["id"], **fields)
        return self.receive_message("selection_result")

    def flush_messages(self):
        """Returns when the server has handled every earlier message."""
        self.select_target({"id": None})

    async def _receive_matching(self, message_type, condition):
        while True:
            data = (await self._websocket.receive()).data
            if isinstance(data, bytes):
                header, _, jpeg = data.partition(b"\n")
                message = json.loads(header) | {"type": "image", "jpeg": jpeg}
            elif isinstance(data, str):
                message = json.loads(data)
            else:
                message = {"type": "close", "code": self._websocket.close_code}
            self.received.append(message)
            if message["type"] == message_type and condition(message):
                return message
            assert message["type"] != "close", f"closed while waiting for {message_type}"
