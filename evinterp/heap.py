"""When the C library gives freed memory back to the system. Only glibc needs telling."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_TOP_PAD, _M_ARENA_MAX = -1, -3, -2, -8
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """For a process of our own. Each image-sized block would go back to the kernel, which clears it for the next."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 30 * 2**20)  # a 4K plane is larger, and would fragment the heap
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**28)
        _GLIBC.mallopt(_M_TOP_PAD, 64 * 2**20)
        _GLIBC.mallopt(_M_ARENA_MAX, 1)  # with a heap for each thread, none could reuse what another freed
        os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # PyTorch's large blocks then take far fewer page faults


def release_freed_memory() -> None:
    """Gives back the free parts of the heap, which blocks too large for it could not use."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
