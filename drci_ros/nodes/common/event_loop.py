"""The process's asyncio loop, which runs timers and sockets beside the rclpy executor.

rclpy rebuilds its wait set in Python for every event, which costs more than a control cycle. It
therefore handles only DDS events, on a thread of its own. One lock serialises the callbacks of
both threads, so a node needs no locking.
"""

import asyncio
import selectors
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from rclpy.exceptions import InvalidHandle
from rclpy.executors import Executor


class _FairLock:
    """A lock that its holder cannot take again while another thread is waiting for it."""

    def __init__(self) -> None:
        self._turnstile, self._lock = threading.Lock(), threading.Lock()

    def __enter__(self) -> None:
        with self._turnstile:
            self._lock.acquire()

    def __exit__(self, *_: object) -> None:
        self._lock.release()


class _UnlockingSelector(selectors.EpollSelector):
    """Releases `lock` while it waits."""

    def __init__(self, lock: _FairLock) -> None:
        super().__init__()
        self._lock = lock

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        self._lock.__exit__()
        try:
            return super().select(timeout)
        finally:
            self._lock.__enter__()


class NodeEventLoop(asyncio.SelectorEventLoop):
    """Executor callbacks may use its methods, because they never overlap with its own callbacks."""

    def __init__(self) -> None:
        self._callback_lock = _FairLock()
        super().__init__(_UnlockingSelector(self._callback_lock))
        self._executor_thread_id: int | None = None
        self._is_executor_stopping = False

    def call_at(  # type: ignore[override]
        self, when: float, callback: Callable[..., object], *args: Any, context: Any = None
    ) -> asyncio.TimerHandle:
        if threading.get_ident() == self._executor_thread_id:
            # The selector is waiting with a timeout that predates this timer.
            self.call_soon_threadsafe(lambda: None)
        return super().call_at(when, callback, *args, context=context)

    def run_with_executor(self, executor: Executor) -> None:
        """Runs until `stop`. An exception in any callback goes to the loop's exception handler."""
        thread = threading.Thread(target=self._spin_executor, args=[executor], daemon=True)
        try:
            with self._callback_lock:
                thread.start()
                try:
                    self.run_forever()
                finally:
                    self._is_executor_stopping = True
        finally:
            executor.create_task(lambda: None)
            thread.join()

    def _spin_executor(self, executor: Executor) -> None:
        self._executor_thread_id = threading.get_ident()
        while not self._is_executor_stopping:
            try:
                # The other thread may destroy a subscription while this one waits for it.
                with suppress(InvalidHandle):
                    self._run_task(executor.wait_for_ready_callbacks()[0])
            except Exception as error:
                self.call_soon_threadsafe(self.call_exception_handler, {"exception": error})

    def _run_task(self, task: Any) -> None:
        with self._callback_lock:
            if not self._is_executor_stopping:
                task()
                task.result()


@cache
def get_event_loop() -> NodeEventLoop:
    return NodeEventLoop()


class MonotonicTimer:
    """A periodic timer that keeps running while ROS time is paused or jumps. It starts at once."""

    def __init__(self, period_seconds: float, callback: Callable[[], object]) -> None:
        self._loop = get_event_loop()
        self._period_seconds = period_seconds
        self._callback = callback
        self._handle: asyncio.TimerHandle | None = None
        self._due_time = 0.0
        self.start()

    def start(self) -> None:
        """Restarts a cancelled timer. The first call comes after one period."""
        if self._handle is None:
            self._due_time = self._loop.time() + self._period_seconds
            self._handle = self._loop.call_at(self._due_time, self._fire)

    def cancel(self) -> None:
        if self._handle is not None:
            self._handle.cancel()
            self._handle = None

    def fire_early(self) -> None:
        """Makes the next call now, and restarts the timer if it is cancelled.

        Later calls keep their times, so the average rate does not rise.
        """
        now = self._loop.time()
        if self._handle is None:
            self._due_time = now
        elif self._due_time - now > self._period_seconds:
            return
        self.cancel()
        self._fire()

    def _fire(self) -> None:
        now = self._loop.time()
        self._due_time += self._period_seconds
        if self._due_time <= now:  # Missed calls are skipped.
            self._due_time = now + self._period_seconds
        self._handle = self._loop.call_at(self._due_time, self._fire)
        self._callback()
