"""Locks that a forked child never inherits in the locked state."""

import os
import threading
import weakref
from collections.abc import Callable

# Each lock, with the function to call while a fork holds it.
_locks = weakref.WeakKeyDictionary[threading.Lock, Callable[[], None] | None]()
_registry_lock = threading.Lock()
_held_locks: list[threading.Lock] = []


def create_fork_safe_lock(before_fork: Callable[[], None] | None = None) -> threading.Lock:
    """A lock that `os.fork` acquires first, so the child sees no half-finished critical section.

    Such locks must not be nested. `before_fork` runs with the lock held, and must not hold a
    strong reference to it.
    """
    lock = threading.Lock()
    with _registry_lock:
        _locks[lock] = before_fork
    return lock


def _acquire_locks() -> None:
    _registry_lock.acquire()
    for lock, before_fork in list(_locks.items()):
        lock.acquire()
        _held_locks.append(lock)
        if before_fork:
            before_fork()


def _release_locks() -> None:
    while _held_locks:
        _held_locks.pop().release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_acquire_locks, after_in_parent=_release_locks, after_in_child=_release_locks
    )
