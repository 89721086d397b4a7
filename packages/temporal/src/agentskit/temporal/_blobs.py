"""Keeps large payloads out of histories, with no store but Temporal itself.

A payload is split into chunks, and each chunk is the input of a small workflow of its own, named by
the run and the chunk's digest. A conversation only grows at its end, so successive requests share
all chunks but the last. A long string starts a chunk, so it is stored once wherever it occurs. The
small workflow stays open for as long as its run does, and then Temporal's retention deletes both.
"""

import asyncio
import re
import time
import zlib
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from hashlib import sha256
from itertools import starmap

from temporalio import activity, workflow
from temporalio.api.common.v1 import Payload
from temporalio.client import Client
from temporalio.common import RawValue, RetryPolicy
from temporalio.converter import (
    StorageDriver,
    StorageDriverActivityInfo,
    StorageDriverClaim,
    StorageDriverRetrieveContext,
    StorageDriverStoreContext,
    StorageDriverWorkflowInfo,
)
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.exceptions import WorkflowAlreadyStartedError as AlreadyStarted

from ._names import BLOB_WORKFLOW, REQUIRE_CLOSED_ACTIVITY, STORAGE_DRIVER, get_root_id
from ._rpc import describe_latest, fetch_input, is_open, retry_request

BLOB_THRESHOLD_BYTES = 128 * 1024
CHUNK_BYTES = 480 * 1024  # Servers warn of a payload above 512 KiB.
MAX_CACHED_CHUNKS = 128
WRITE_CACHE_SECONDS = 600
TRANSFER_TIMEOUT_SECONDS = 300
FIRST_CHECK_DELAY = timedelta(hours=1)

_LONG_STRING = re.compile(rb'(?<=")([^"]{%d,})' % BLOB_THRESHOLD_BYTES)


class BlobDriver(StorageDriver):
    """Stores and fetches payloads through `client`, which must not itself use this driver."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._cache: dict[str, tuple[bytes, float]] = {}

    def name(self) -> str:
        """The name in each reference, which also versions the chunks' format."""
        return STORAGE_DRIVER

    async def store(
        self, context: StorageDriverStoreContext, payloads: Sequence[Payload]
    ) -> list[StorageDriverClaim]:
        """Store each payload for as long as the run that it belongs to."""
        assert isinstance(context.target, StorageDriverWorkflowInfo | StorageDriverActivityInfo)
        assert context.target.id
        owner, claims = get_root_id(context.target.id), []
        async with asyncio.timeout(TRANSFER_TIMEOUT_SECONDS):
            for payload in payloads:
                header = Payload(metadata=payload.metadata).SerializeToString(deterministic=True)
                chunks = [
                    segment[start : start + CHUNK_BYTES]
                    for segment in _LONG_STRING.split(payload.data)
                    for start in range(0, len(segment), CHUNK_BYTES)
                ]
                digests = [sha256(chunk).hexdigest()[:40] for chunk in chunks]
                blobs = {f"{owner}|{d}": chunk for d, chunk in zip(digests, chunks, strict=True)}
                await asyncio.gather(*starmap(self._store_chunk, blobs.items()))
                claim = {"owner": owner, "head": header.hex(), "chunks": " ".join(digests)}
                claims.append(StorageDriverClaim(claim))
        return claims

    async def retrieve(
        self, context: StorageDriverRetrieveContext, claims: Sequence[StorageDriverClaim]
    ) -> list[Payload]:
        """Put the payloads together again."""
        payloads = []
        async with asyncio.timeout(TRANSFER_TIMEOUT_SECONDS):
            for claim in (claim.claim_data for claim in claims):
                ids = [f"{claim['owner']}|{digest}" for digest in claim["chunks"].split()]
                payloads.append(payload := Payload.FromString(bytes.fromhex(claim["head"])))
                tasks = {id: asyncio.create_task(self._fetch_chunk(id)) for id in set(ids)}
                payload.data = b"".join(await asyncio.gather(*(tasks[id] for id in ids)))
        return payloads

    async def _store_chunk(self, blob_id: str, chunk: bytes) -> None:
        # Only a recent write is trusted: retention may have deleted a run whose id is used again.
        if blob_id not in self._cache or self._cache[blob_id][1] < time.monotonic():
            compressed = Payload(
                metadata={"encoding": b"binary/plain"}, data=zlib.compress(chunk, 1)
            )
            with suppress(AlreadyStarted):
                await retry_request(
                    lambda: self._client.start_workflow(
                        BlobWorkflow.run,
                        RawValue(compressed),
                        id=blob_id,
                        task_queue=blob_id.partition(":")[0],
                        start_delay=FIRST_CHECK_DELAY,
                    )
                )
            self._cache_chunk(blob_id, chunk, time.monotonic() + WRITE_CACHE_SECONDS)

    async def _fetch_chunk(self, blob_id: str) -> bytes:
        if blob_id in self._cache:
            return self._cache[blob_id][0]
        chunk = zlib.decompress((await fetch_input(self._client, blob_id)).payload.data)
        self._cache_chunk(blob_id, chunk, 0.0)
        return chunk

    def _cache_chunk(self, blob_id: str, chunk: bytes, expires_at: float) -> None:
        if len(self._cache) >= MAX_CACHED_CHUNKS:
            self._cache.pop(next(iter(self._cache)), None)
        self._cache[blob_id] = chunk, expires_at


@workflow.defn(name=BLOB_WORKFLOW)
class BlobWorkflow:
    """Holds one chunk."""

    @workflow.run
    async def run(self, _: RawValue) -> None:
        """Stay open until the run that owns the chunk has closed."""
        await wait_until_closed(get_root_id(workflow.info().workflow_id))


async def wait_until_closed(owner: str) -> None:
    """In a workflow, wait until the workflow `owner` has closed."""
    policy = RetryPolicy(initial_interval=FIRST_CHECK_DELAY, maximum_interval=timedelta(days=1))
    await workflow.execute_activity(
        require_closed, owner, start_to_close_timeout=timedelta(minutes=1), retry_policy=policy
    )


@activity.defn(name=REQUIRE_CLOSED_ACTIVITY)
async def require_closed(owner: str) -> None:
    """Fail, and so be tried again later, while `owner` is open. Retries add no history."""
    if is_open(await describe_latest(activity.client(), owner)):
        raise ApplicationError("The run is still open.", category=ApplicationErrorCategory.BENIGN)
