"""Tunes Python's garbage collector and the allocator for a process whose objects are mostly long-lived."""

import asyncio
import ctypes
import gc
import time

_YOUNG_PERIOD = 0.25
_FULL_PERIOD, _SLOW_FULL_PERIOD = 60.0, 3600.0
_SLOW = 0.05  # seconds of CPU
_TRIM_PERIOD = 5.0
_NEVER = 2**31 - 1


def collect_seldom() -> None:
    """Raise the thresholds. With the defaults, scanning live nodes and pods takes a tenth of the run time."""
    gc.set_threshold(50_000, 20, 100)


async def collect_briefly() -> None:
    """Keep a server's GC pauses short: freeze the loaded data, and collect the oldest generation seldom.

    That generation is collected each minute, so that dead cycles do not build up. Where the collection is
    slow, as many live objects have come since the freeze, the next one waits for an hour.

    Python triggers on allocations minus frees. While new objects replace old ones, it would let hundreds of
    thousands build up for one pause, so a timer starts collections too.
    """
    gc.freeze()
    gc.set_threshold(3_000, 1, _NEVER)
    full_at = time.monotonic() + _FULL_PERIOD
    while True:
        await asyncio.sleep(_YOUNG_PERIOD)
        if time.monotonic() < full_at:
            gc.collect(1)
        else:
            began = time.thread_time()
            gc.collect(2)
            is_slow = time.thread_time() - began > _SLOW
            full_at = time.monotonic() + (_SLOW_FULL_PERIOD if is_slow else _FULL_PERIOD)


async def trim_heap() -> None:
    """Give free pages back to the system. By itself, glibc keeps all that lie below a block in use."""
    malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", None)  # only glibc has it
    while malloc_trim:
        await asyncio.sleep(_TRIM_PERIOD)
        malloc_trim(ctypes.c_size_t(0))
