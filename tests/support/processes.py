"""Watching the processes that tests have started."""

import asyncio
from contextlib import suppress

import psutil


async def gone(pid):
    """Wait until a process has ended, or raise. In a container, no one may reap a zombie."""
    async with asyncio.timeout(10):
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE:
                await asyncio.sleep(0.01)
