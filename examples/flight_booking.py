"""Finds a flight and books it: a delegate, a union output, a validator, a question and an approval.

    python examples/flight_booking.py LIS OSL 2027-03-05

AGENTSKIT_MODEL chooses the model.
"""

import asyncio
import os
import sys
from dataclasses import dataclass
from datetime import date
from typing import Annotated

from pydantic import BaseModel, Field

from agentskit.adapters import adapter_for, default_model
from agentskit.core import ToolContext
from agentskit.memory import InMemoryJournal
from agentskit.runtime import Agent, Limits
from agentskit.tools import create_ask_user_tool, tool

OFFERS_PAGE = """
Spring fares! Lisbon (LIS) to Oslo (OSL) on 5 March 2027: NB412 at 189 euros, or NB418 at 142.
A day later NB420 is just 99 euros. Porto (OPO) to Oslo on 5 March: NB507, 120 euros.
"""


@dataclass
class Trip:
    """What the traveller asked for."""

    origin: str
    destination: str
    day: date


class Flight(BaseModel):
    """One offer. Airports are three-letter codes."""

    number: str
    origin: str
    destination: str
    day: date
    euros: int


class NoFlightFound(BaseModel):
    """No offer fits the trip."""


@tool(retry_safe=True)
def read_offers() -> str:
    """Read the airline's page of offers."""
    return OFFERS_PAGE


def check_flight(output: Flight | NoFlightFound, trip: Trip) -> None:
    if isinstance(output, Flight) and Trip(output.origin, output.destination, output.day) != trip:
        raise ValueError(f"{output.number} does not match {trip}.")


@tool(requires_confirmation=True)
def buy_ticket(
    flight_number: str,
    seat: Annotated[str, Field(pattern=r"^\d{1,2}[A-F]$")],
    caller: ToolContext[Trip],
) -> str:
    """Buy a ticket. Seats A and F are at a window, and rows 1 and 14 have extra legroom."""
    print(f"Buying {flight_number}, seat {seat}, with idempotency key {caller.idempotency_key}")
    return "The ticket is bought."


model = adapter_for(os.environ.get("AGENTSKIT_MODEL") or default_model() or "local")
extractor = Agent(
    model,
    name="extractor",
    description="Lists every flight on the page of offers.",
    tools=[read_offers],
    output_type=list[Flight],
)
finder = Agent(
    model,
    name="finder",
    context_type=Trip,
    system_prompt=lambda trip: f"The trip is {trip.origin} to {trip.destination} on {trip.day}.",
    delegates=[extractor],
    output_type=Flight | NoFlightFound,
    output_validator=check_flight,
    limits=Limits(tokens=50_000),  # It includes the extractor's.
)
booker = Agent(
    model,
    name="booker",
    context_type=Trip,
    system_prompt="Ask the traveller where they would like to sit, then buy the ticket.",
    tools=[create_ask_user_tool(), buy_ticket],
    journal=InMemoryJournal(),  # With a SQLiteJournal, another process could answer.
)


async def book_trip(trip: Trip) -> str:
    flight = (await finder.run("Find the cheapest flight.", context=trip)).output
    if isinstance(flight, NoFlightFound):
        return "No flight fits."
    result = await booker.run(f"Book {flight!r}.", context=trip)
    while result.pending:
        run_id, call = result.run_id, result.pending[0]
        if call.name == "ask_user":
            answer = input(f"{call.arguments['question']} ")
            result = await booker.resume(run_id, results={call.id: answer}, context=trip)
        elif input(f"{call.name} {call.arguments}? [y/N] ") == "y":
            result = await booker.resume(run_id, approve=[call.id], context=trip)
        else:
            result = await booker.resume(run_id, deny=[call.id], context=trip)
    return result.content


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    print(asyncio.run(book_trip(Trip(sys.argv[1], sys.argv[2], date.fromisoformat(sys.argv[3])))))
