"""An airline's customer service: a triage agent hands the conversation to one of two specialists.

    python examples/customer_service.py

Type a message on each line. A specialist keeps the conversation until it hands it back, also after
a restart: history is in airline.db. AGENTSKIT_MODEL chooses the model.
"""

import os
import sys
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from agentskit.adapters import adapter_for, default_model
from agentskit.core import ToolContext, ToolError
from agentskit.memory import SQLiteMemory
from agentskit.runtime import Agent
from agentskit.tools import tool

POLICIES = {
    "baggage": "One cabin bag of up to 8 kg is included.",
    "pets": "Cats and small dogs travel in the cabin, in a carrier.",
    "wifi": "Wi-Fi is free on every flight.",
}
BOOKINGS_BY_SEAT = {"1A": "QX7P2M", "14C": "LK4D9A"}


@dataclass
class Passenger:
    """The logged-in passenger."""

    name: str
    booking: str


@tool(retry_safe=True)
def get_policy(topic: Literal["baggage", "pets", "wifi"]) -> str:
    """Get the airline's policy on a topic."""
    return POLICIES[topic]


@tool(retry_safe=True)
def change_seat(
    seat: Annotated[str, Field(pattern=r"^\d{1,2}[A-F]$")], caller: ToolContext[Passenger]
) -> str:
    """Move the passenger to a seat, such as 12A."""
    booking = caller.context.booking
    if BOOKINGS_BY_SEAT.setdefault(seat, booking) != booking:
        raise ToolError(f"Seat {seat} is taken.")
    for other_seat, other_booking in list(BOOKINGS_BY_SEAT.items()):
        if other_booking == booking and other_seat != seat:
            del BOOKINGS_BY_SEAT[other_seat]
    return f"Booking {booking} now has seat {seat}."


def create_seats_prompt(passenger: Passenger) -> str:
    return f"Ask {passenger.name} for a seat, and change it. Hand any other request to triage."


model = adapter_for(os.environ.get("AGENTSKIT_MODEL") or default_model() or "local")
faq = Agent(
    model,
    name="faq",
    description="Answers questions about baggage, pets and Wi-Fi.",
    system_prompt="Answer only from get_policy. Hand any other request to triage.",
    tools=[get_policy],
    handoffs=["triage"],
)
seats = Agent(
    model,
    name="seats",
    description="Changes a passenger's seat.",
    context_type=Passenger,
    system_prompt=create_seats_prompt,
    tools=[change_seat],
    handoffs=["triage"],
)
triage = Agent(
    model,
    name="triage",
    description="Finds the right agent for a request.",
    context_type=Passenger,
    system_prompt="Hand each request to the agent for it. If there is none, say so.",
    handoffs=[faq, seats],
    memory=SQLiteMemory("airline.db"),
)

if __name__ == "__main__":
    passenger = Passenger("Ada", "LK4D9A")
    for message in filter(None, map(str.strip, sys.stdin)):
        result = triage.run_sync(message, session=passenger.booking, context=passenger)
        print(f"{result.agent_name}: {result.content}")
