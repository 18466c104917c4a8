"""glibc's allocator. With any other, these do nothing."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def keep_freed_memory() -> None:
    """By default glibc returns each step's activations to the system, and the next step faults them back in.

    This is for the whole process, so only its owner may call it.
    """
    if _GLIBC is not None:
        _GLIBC.mallopt(_M_TRIM_THRESHOLD, 2**30)
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 2**25)


def release_holes() -> None:
    """Small blocks that last split the large ones around them, which then stay resident and cannot be reused."""
    if _GLIBC is not None:
        _GLIBC.malloc_trim(0)
