"""Books a trip in three steps. The last one fails, so the others are reversed, each exactly once.

Run it with `python examples/trip_booking.py`. Kill it at any moment and run it again: it finds out
what the agency has done, and continues. Delete trips.db and agency.log to start over.
"""

import asyncio
from contextlib import suppress
from pathlib import Path

from agentskit.core import ToolContext
from agentskit.memory import SQLiteJournal
from agentskit.runtime import EffectNotApplied, RunCancelled, WorkflowContext, step, workflow

AGENCY_LOG = Path("agency.log")  # The travel agency's service. It deduplicates nothing.
LATENCY_SECONDS = 0.15


class SoldOut(Exception):
    """The agency cannot make the booking."""


async def send_request(action: str, item: str, reference: str) -> None:
    await asyncio.sleep(LATENCY_SECONDS)
    if item == "car":
        raise SoldOut("No car is available.")
    with AGENCY_LOG.open("a") as log:
        print(action, item, reference, file=log)
    print(action, item)
    await asyncio.sleep(LATENCY_SECONDS)  # A kill here loses the response.


def find_request(action: str, item: str, reference: str) -> str:
    if not AGENCY_LOG.exists() or f"{action} {item} {reference}" not in AGENCY_LOG.read_text():
        raise EffectNotApplied
    return reference


def find_cancellation(item: str, result: str) -> None:
    find_request("cancelled", item, result)


def find_booking(item: str, call: ToolContext) -> str:
    return find_request("booked", item, call.idempotency_key)


@step(reconcile=find_cancellation)
async def cancel_booking(item: str, result: str) -> None:
    await send_request("cancelled", item, result)


@step(reconcile=find_booking, undo=cancel_booking)
async def book_item(item: str, call: ToolContext) -> str:
    await send_request("booked", item, call.idempotency_key)
    return call.idempotency_key


journal = SQLiteJournal("trips.db")


@workflow(journal=journal, undo_on_failure=True)
async def book_trip(run: WorkflowContext) -> list[str]:
    return [await run.run_step(item, book_item, item) for item in ("flight", "hotel", "car")]


async def main() -> None:
    async with journal:
        with suppress(SoldOut, RunCancelled):  # `RunCancelled`: it has been undone already.
            if (await journal.load("trip"))[0]:
                await book_trip.resume("trip", takeover=True)
            else:
                await book_trip.run(run_id="trip")
        print(await book_trip.undo_run("trip", dry_run=True))


if __name__ == "__main__":
    asyncio.run(main())
