"""A local copy of the autopilot parameters that following depends on."""

import math
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import islice

REQUEST_INTERVAL_SECONDS = 1.0
# A broadcast of a change can be lost, so this many values are read again in each interval.
REFRESH_COUNT = 4
# ArduPilot queues 20 requests from all of its links, and drops the rest.
MAX_BATCH_SIZE = 8
BATCH_INTERVAL_SECONDS = 0.09

ParameterValues = Mapping[str, float]
ParameterAliases = tuple[str, ...]
"""The names of one parameter in different firmware versions. A firmware has only one of them."""


class ParameterCache:
    """Requests missing parameters until they arrive, and refreshes the others in rotation."""

    def __init__(self, request_parameters: Callable[[list[str]], None]) -> None:
        self.values: dict[str, float] = {}
        self._request_parameters = request_parameters
        self._names: set[str] = set()
        self._refresh_order: deque[str] = deque()
        self._queued_names: list[str] = []
        self._queued_at = self._sent_at = -math.inf

    def find_unread(self, parameters: Iterable[ParameterAliases]) -> list[ParameterAliases]:
        return [aliases for aliases in parameters if self.values.keys().isdisjoint(aliases)]

    def receive_value(self, name: str, value: float) -> bool:
        """Returns whether `values` changed. A value that is not finite counts as unread."""
        if name not in self._names or self.values.get(name) == value:
            return False
        if math.isfinite(value):
            self.values[name] = value
        else:
            self.values.pop(name, None)
        self._refresh_order = deque(self.values)
        return True

    def run_cycle(self, urgent_names: Sequence[str], now: float) -> None:
        """Requests `urgent_names` in each interval, and at once if they are new."""
        if now - self._queued_at >= REQUEST_INTERVAL_SECONDS and not self._queued_names:
            due_names = [*urgent_names, *islice(self._refresh_order, REFRESH_COUNT)]
            self._refresh_order.rotate(-REFRESH_COUNT)
            self._queued_at = now
        else:
            due_names = [name for name in urgent_names if name not in self._names]
        self._names.update(due_names)
        self._queued_names += dict.fromkeys(due_names)
        if self._queued_names and now - self._sent_at >= BATCH_INTERVAL_SECONDS:
            self._request_parameters(self._queued_names[:MAX_BATCH_SIZE])
            self._queued_names, self._sent_at = self._queued_names[MAX_BATCH_SIZE:], now
