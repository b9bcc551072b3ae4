"""An event loop for a process of which a machine may have a thousand."""

import asyncio
import ctypes
import mmap
from collections.abc import Coroutine

import uvloop

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def run(main: Coroutine[None, None, None]) -> None:
    """As `uvloop.run`, without its care for Ctrl-C, which copies many of the zygote's pages."""
    with asyncio.Runner(loop_factory=uvloop.new_event_loop) as runner:
        _release_zeros(loop := runner.get_loop())
        loop.run_until_complete(main)


def _release_zeros(loop: asyncio.AbstractEventLoop) -> None:
    """It has cleared a buffer of 250 kB that we never use. A released page still reads as zeros."""
    page, start = mmap.PAGESIZE, id(loop)
    for at in range(start + -start % page, start + type(loop).__basicsize__ - page, page):
        if ctypes.string_at(at, page) == bytes(page):
            _madvise(at, page, mmap.MADV_DONTNEED)
