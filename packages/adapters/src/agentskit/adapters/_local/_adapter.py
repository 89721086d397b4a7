"""Runs replies on a thread of their own, and hands their chunks to the event loop."""

import asyncio
import logging
import sys
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from agentskit.core import Chunk, ConfigError, Done, Failed, ProviderError, Request

from .._profiles import ModelProfile
from ._files import Abandoned, model_folder
from ._loader import load_engine
from ._reply import TEXT_ONLY_PROFILE, Reply

if TYPE_CHECKING:
    from ._engine import Engine

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"
LIBRARIES = ("transformers", "huggingface_hub", "jinja2", "llguidance")
REPLIES_AT_ONCE = 4  # Each holds an attention cache, which can reach gigabytes.

logger = logging.getLogger("agentskit")


@dataclass(frozen=True, slots=True)
class _Job:
    steps: Generator[Chunk | None]
    deliver: Callable[[Chunk], object]
    left: threading.Event


class LocalAdapter:
    """A Hugging Face chat model in this process, given by its hub name or its folder.

    The first request downloads the model if need be, and loads it. Up to four replies advance in
    turns on one thread, and later ones wait. Leaving a stream returns at once; the model drops
    that reply after the step that it is computing.
    """

    def __init__(self, name: str | None = None) -> None:
        if missing := [library for library in LIBRARIES if find_spec(library) is None]:
            raise ConfigError(
                f"The embedded model needs the `local` extra ({missing[0]} is not installed). "
                "In a clone, use `uv run --extra local ...` or "
                '`pip install ./packages/core "./packages/adapters[local]"`.'
            )
        self._name = name or DEFAULT_MODEL
        self._path = Path(self._name).expanduser().absolute()
        self.model = f"local:{self._name}"
        self._engine: Engine | None = None
        self._jobs: deque[_Job] = deque()
        # Not a daemon: a backend aborts the process if the interpreter exits while it computes.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="agentskit-local")

    def __repr__(self) -> str:
        return f"LocalAdapter({self._name!r})"

    @property
    def context_window(self) -> int | None:
        """The model's context window in tokens, once it is loaded."""
        return self._engine.window if self._engine else None

    @property
    def profile(self) -> ModelProfile:
        """What the model accepts: text only."""
        return TEXT_ONLY_PROFILE._replace(context_window=self.context_window)

    @asynccontextmanager
    async def stream(self, request: Request, /) -> AsyncIterator[AsyncIterator[Chunk]]:
        """Start a reply. A model that cannot be fetched, loaded or run gives `Failed`."""
        sys.audit("agentskit.model", self.model)  # Lets a replay refuse live calls.
        loop = asyncio.get_running_loop()
        arrived: asyncio.Queue[Chunk | None] = asyncio.Queue()
        left = threading.Event()

        def deliver(chunk: Chunk) -> None:
            try:
                loop.call_soon_threadsafe(arrived.put_nowait, chunk)
            except RuntimeError:  # The loop was closed with the block still open.
                left.set()

        async def chunks() -> AsyncGenerator[Chunk]:
            while (chunk := await arrived.get()) is not None:
                yield chunk
                if isinstance(chunk, Done | Failed):
                    return

        self._jobs.append(_Job(self._steps(request, left), deliver, left))
        self._thread.submit(self._work)
        reading = chunks()
        try:
            yield reading
        finally:
            left.set()
            arrived.put_nowait(None)  # Releases a reader in another task.
            if not reading.ag_running:  # type: ignore[attr-defined]
                await reading.aclose()

    async def aclose(self) -> None:
        """Free the model's memory once the open streams end. A later request loads it again."""
        self._engine = None

    def _work(self) -> None:
        while self._jobs:
            job = self._jobs.popleft()
            if job.left.is_set():
                job.steps.close()
                continue
            try:
                chunk = next(job.steps)
            except StopIteration:
                continue
            if chunk is not None:
                job.deliver(chunk)
            self._jobs.insert(REPLIES_AT_ONCE - 1, job)

    def _steps(self, request: Request, left: threading.Event) -> Generator[Chunk | None]:
        try:
            if (engine := self._engine) is None:
                model_directory = model_folder(self._name, self._path, left)
                if left.is_set():
                    return
                engine = self._engine = load_engine(model_directory, left)
            yield from Reply(engine, request, self.model).steps()
        except Abandoned:
            return
        except ProviderError as error:
            yield Failed(error)
        except Exception as error:
            logger.debug("The embedded model failed.", exc_info=True)
            cause = str(error).strip().partition("\n")[0]
            failure = ProviderError(f"{self.model} failed with {type(error).__name__}: {cause}")
            failure.__cause__ = error
            yield Failed(failure)
