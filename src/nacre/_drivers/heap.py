"""Leaves a heap so that forked children copy few of its pages."""

import ctypes
import gc
import os
import sys
from collections.abc import Callable

from nacre._sandbox.linux import libc

_PAGE = os.sysconf("SC_PAGE_SIZE")
_MOST_BLOCKS = 4096  # of one size


def settle() -> None:
    """A child's first objects would go into the holes between ours, and each copy a page. So all
    that a child would free is freed now, and then the holes are filled for good."""
    gc.collect()
    getattr(sys, "_clear_internal_caches" if sys.version_info >= (3, 13) else "_clear_type_cache")()
    gc.freeze()  # a collection in a child would copy every page
    gc.collect()  # of nothing: a full one is due by how many objects the last one left
    for allocate, sizes in (
        (ctypes.pythonapi["PyObject_Malloc"], range(16, 513, 16)),
        (libc["malloc"], range(1032, 23, -16)),
    ):
        allocate.restype = ctypes.c_void_p
        for size in sizes:
            _fill(allocate, size)


def _fill(allocate: Callable[[int], int], size: int) -> None:
    """Until most of one page has been ours in a row, which shows that the holes have run out."""
    page = taken = 0
    for _ in range(_MOST_BLOCKS):
        before, page = page, allocate(size) // _PAGE
        taken = size + (taken if page == before else 0)
        if taken > _PAGE // 2:
            return
