"""Lets a worker that is shutting down finish the effects that must not be interrupted."""

import asyncio
from contextvars import ContextVar

_nesting_depth = ContextVar("effect_gate_nesting_depth", default=0)


class EffectGate:
    """Counts the running steps that are not retry-safe, in one run and its descendants."""

    def __init__(self) -> None:
        self.is_closed = False
        self._active_count = 0
        self._is_idle = asyncio.Event()

    async def __aenter__(self) -> None:
        # An inner call passes a closed gate, since `close` waits for its outer step.
        if self.is_closed and not (self._active_count and _nesting_depth.get()):
            await asyncio.Future()  # The run is about to be cancelled, and handed over.
        _nesting_depth.set(_nesting_depth.get() + 1)
        self._active_count += 1

    async def __aexit__(self, *_: object) -> None:
        _nesting_depth.set(_nesting_depth.get() - 1)
        self._active_count -= 1
        if self.is_closed and not self._active_count:
            self._is_idle.set()

    async def close(self) -> None:
        """Let no further such step start, and wait for those that are running."""
        self.is_closed = True
        if self._active_count:
            await self._is_idle.wait()
