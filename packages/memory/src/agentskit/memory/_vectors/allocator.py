"""Keeping glibc from hoarding the memory that building an index has finished with."""

import ctypes
import sys


def return_free_memory() -> None:
    """Give free pages back to the system. With any other C library this does nothing.

    Lower thresholds (`mallopt`) would return more, but they are the whole process's, and can be
    neither read nor put back.
    """
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if trim := getattr(libc, "malloc_trim", None):
        trim(ctypes.c_size_t(0))
