"""File locks that tell whether an attempt at an effect can still act.

An attempt holds the lock named by its id until it and its threads have ended. The kernel releases
the lock of a killed process, and keeps that of a frozen one. A non-empty file means that the
attempt may not start. None of this is visible from another host.
"""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import Context, ContextVar
from functools import partial
from traceback import walk_tb
from typing import TYPE_CHECKING, Literal

from agentskit.core import OutcomeUnknown

if TYPE_CHECKING:
    from pathlib import Path

type AttemptState = Literal["ended", "running", "unverifiable"]

_REVOKED, _UNTRACKED = b"revoked", b"untracked"

_attempt_ids = ContextVar[tuple[str, ...]]("attempt_ids", default=())


def get_host_id() -> str:
    """An id shared by the processes that see each other's locks. Empty if there are no locks."""
    try:
        path = _get_path("host")
        with suppress(FileExistsError):
            path.symlink_to(os.urandom(8).hex())  # Atomic, unlike writing a file.
        return f"{os.uname().nodename}/{path.readlink()}"
    except OSError:
        return ""


@contextmanager
def hold_attempt(attempt_id: str) -> Iterator[None]:
    """Run an attempt. One that `revoke_attempt` has found ended raises `OutcomeUnknown`."""
    if not get_host_id():
        yield
        return
    path = _get_path(attempt_id)
    descriptor = _lock_file(path)
    if descriptor is None or os.fstat(descriptor).st_size:
        if descriptor is not None:
            os.close(descriptor)
        raise OutcomeUnknown("Another worker has taken over this call, so it was not started here.")
    is_untracked = False
    try:
        with _attempt_ids.set((*_attempt_ids.get(), attempt_id)):
            yield
    except BaseException as error:
        is_untracked = _has_interrupted_executor(error)
        raise
    finally:
        threads = [each for each in threading.enumerate() if attempt_id in _get_attempt_ids(each)]
        release = partial(_release_lock, path, descriptor, threads, is_untracked)
        if threads and not is_untracked:
            threading.Thread(target=release, daemon=True).start()
        else:
            release()


def revoke_attempt(attempt_id: str, host: str) -> AttemptState:
    """The state of an attempt that was started on `host`. Once "ended", it can never start."""
    if not (host_id := get_host_id()) or not host.endswith(host_id):
        return "unverifiable"
    if (descriptor := _lock_file(_get_path(attempt_id))) is None:
        return "running"
    try:
        if os.pread(descriptor, len(_UNTRACKED), 0) == _UNTRACKED:
            return "unverifiable"
        os.pwrite(descriptor, _REVOKED, 0)
        return "ended"
    finally:
        os.close(descriptor)


def _get_path(name: str) -> Path:
    import tempfile
    from pathlib import Path

    if sys.platform == "win32":
        raise OSError("Windows has no flock.")
    directory = Path(tempfile.gettempdir(), f"agentskit-attempts-{os.getuid()}")
    directory.mkdir(0o700, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():
        raise PermissionError(f"{directory} belongs to another user.")
    return directory / Path(name).name


def _lock_file(path: Path) -> int | None:
    import fcntl

    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def _release_lock(
    path: Path, descriptor: int, threads: list[threading.Thread], is_untracked: bool
) -> None:
    # The attempt's result must not be lost to a failure here. An open lock errs on the safe side.
    with suppress(OSError):
        if is_untracked:
            os.pwrite(descriptor, _UNTRACKED, 0)
        else:
            for thread in threads:
                thread.join()
            path.unlink()
        os.close(descriptor)


def _get_attempt_ids(thread: threading.Thread) -> tuple[str, ...]:
    """The target of a thread from `run_in_thread` is the `run` method of its caller's context."""
    context = getattr(getattr(thread, "_target", None), "__self__", None)
    return context.get(_attempt_ids, ()) if isinstance(context, Context) else ()


def _has_interrupted_executor(error: BaseException | None) -> bool:
    """Whether `error` interrupted a wait for a thread pool, whose job cannot be observed."""
    while error:
        if not isinstance(error, Exception) and any(
            "run_in_executor" in frame.f_code.co_names
            or frame.f_code.co_name == "run_sync_in_worker_thread"  # anyio
            for frame, _ in walk_tb(error.__traceback__)
        ):
            return True
        error = error.__context__
    return False
