"""Tunes glibc's malloc for a process that allocates a buffer for each image."""

import ctypes

# mallopt parameters, from glibc's malloc.h.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3

MMAP_THRESHOLD_BYTES = 32 * 2**20
TRIM_THRESHOLD_BYTES = 256 * 2**20


def configure_allocator() -> None:
    """Keeps freed image buffers on the heap, which avoids page faults on every frame."""
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD_BYTES)
    libc.mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD_BYTES)


def release_free_memory() -> None:
    """Returns freed heap pages to the system. Imports and model loading leave tens of MB."""
    ctypes.CDLL(None).malloc_trim(0)
