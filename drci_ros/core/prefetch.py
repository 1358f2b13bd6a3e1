"""Iterators that prefetch items on background threads, so that pipeline stages overlap."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import islice
from typing import TypeVar

ItemT = TypeVar("ItemT")
ResultT = TypeVar("ResultT")

# Large enough to absorb one slow item, and small enough for 4K frames to fit in memory.
PREFETCH_ITEM_COUNT = 4


def prefetch_items(items: Iterable[ItemT]) -> Generator[ItemT, None, None]:
    """Yields `items` in order, while a background thread fetches the next few."""
    return _prefetch_items(items, PREFETCH_ITEM_COUNT)


def map_with_prefetch(
    function: Callable[[ItemT], ResultT], items: Iterable[ItemT], worker_count: int = 1
) -> Generator[ResultT, None, None]:
    """Like `map`, but one thread fetches `items` and `worker_count` threads apply `function`."""
    with ThreadPoolExecutor(worker_count) as executor:
        futures = (executor.submit(function, item) for item in items)
        with closing(_prefetch_items(futures, worker_count + PREFETCH_ITEM_COUNT)) as prefetched:
            yield from (future.result() for future in prefetched)


def _prefetch_items(items: Iterable[ItemT], queue_depth: int) -> Generator[ItemT, None, None]:
    iterator = iter(items)

    def fetch_next() -> list[ItemT]:
        """Returns a list of one item, or an empty list when `iterator` is exhausted."""
        return list(islice(iterator, 1))

    # The first item can be slow, and only the calling thread receives KeyboardInterrupt.
    fetched = fetch_next()
    with ThreadPoolExecutor(1) as executor:
        pending = deque(executor.submit(fetch_next) for _ in range(queue_depth))
        while fetched:
            yield fetched[0]
            pending.append(executor.submit(fetch_next))
            fetched = pending.popleft().result()
