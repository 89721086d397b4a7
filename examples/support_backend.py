"""A multi-tenant support backend with an operator's inbox, crash recovery and erasure.

It has no table of its own: the journal is the queue, the inbox and the index. Start any number of
these processes on one database. `TENANT_KEYS` maps each API key to its tenant.

DATABASE_URL=postgresql://... TENANT_KEYS='{"a-long-secret": "acme"}' \\
AGENTSKIT_MODEL=anthropic:claude-sonnet-5-6 uvicorn --app-dir examples support_backend:app
"""

import json
import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

from fastapi import Body, Depends, FastAPI, HTTPException, Query
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from agentskit.adapters import adapter_for
from agentskit.core import ConflictError, RunState, ToolContext
from agentskit.memory import PostgresJournal, PostgresMemory
from agentskit.runtime import Agent, Worker
from agentskit.tools import tool

TENANTS_BY_KEY: dict[str, str] = json.loads(os.environ["TENANT_KEYS"])


@tool(requires_confirmation=True)
async def refund(order: int, cents: int, call: ToolContext) -> str:
    """Refund an order."""
    print(f"Refunding {cents} cents of order {order} for {call.context}", flush=True)
    return "Paid."


journal = PostgresJournal(os.environ["DATABASE_URL"])
memory = PostgresMemory(os.environ["DATABASE_URL"])
agent = Agent(
    adapter_for(os.environ["AGENTSKIT_MODEL"]),
    name="support",
    system_prompt="You answer a shop's customers. Refund an order only if it arrived damaged.",
    tools=[refund],
    memory=memory,
    journal=journal,
)


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    """Start submitted tickets, and recover those of a process that was killed."""
    worker = Worker([agent], load_context=lambda state: state.metadata["tenant"])
    async with journal, memory, agent, worker:
        yield


app = FastAPI(lifespan=lifespan)


async def authenticate(
    token: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())],
) -> str:
    """The tenant that the bearer token belongs to."""
    for key, tenant in TENANTS_BY_KEY.items():
        if secrets.compare_digest(key.encode(), token.credentials.encode()):
            return tenant
    raise HTTPException(401, "Unknown API key.")


Tenant = Annotated[str, Depends(authenticate)]


async def load_ticket(ticket_id: str, tenant: Tenant) -> RunState:
    """The ticket's run. Another tenant's ticket does not exist."""
    state, _ = await journal.load(ticket_id)
    if state is None or state.metadata.get("tenant") != tenant:
        raise HTTPException(404, "No such ticket.")
    return state


Ticket = Annotated[RunState, Depends(load_ticket)]


@app.post("/users/{user}/tickets", status_code=202)
async def create_ticket(
    user: str, text: Annotated[str, Body(embed=True, max_length=10_000)], tenant: Tenant
) -> dict[str, str]:
    """Store the ticket. A worker in any process answers it."""
    metadata = {"tenant": tenant, "user": user}
    session = json.dumps([tenant, user])
    return {"id": await agent.submit_task(text, session=session, metadata=metadata)}


@app.get("/tickets/{ticket_id}")
async def get_ticket(state: Ticket) -> dict[str, Any]:
    """The ticket's status, and its answer or the calls that wait for an operator."""
    ticket = {"id": state.run_id, "status": state.status, "updated_at": state.updated_at}
    if state.status not in {"paused", "completed"}:
        return ticket
    result = await agent.wait_for_result(state.run_id)
    return ticket | {"status": result.status, "answer": result.output, "pending": result.pending}


@app.get("/inbox")
async def list_inbox(
    tenant: Tenant,
    limit: Annotated[int, Query(ge=1, le=100)] = 50,
    after_id: str | None = None,
    after_updated_at: float = 0.0,
) -> list[dict[str, Any]]:
    """A page of the tenant's paused tickets. The next page starts after this one's last ticket."""
    after = RunState(after_id, updated_at=after_updated_at) if after_id else None
    page = await journal.runs(
        name=agent.name, status="paused", metadata={"tenant": tenant}, limit=limit, after=after
    )
    return [await get_ticket(state) for state in page]


@app.post("/tickets/{ticket_id}/calls/{call_id}")
async def decide_call(
    state: Ticket, call_id: str, approved: Annotated[bool, Body(embed=True)], tenant: Tenant
) -> dict[str, Any]:
    """Approve or deny a call, and continue the ticket. A second decision gets 409."""
    decision: Any = {"approve" if approved else "deny": [call_id]}
    try:
        await agent.resume(state.run_id, context=tenant, **decision)
    except ConflictError as error:
        raise HTTPException(409, str(error)) from None
    return await get_ticket(await load_ticket(state.run_id, tenant))


@app.delete("/users/{user}", status_code=204)
async def erase_user(user: str, tenant: Tenant) -> None:
    """Stop the user's tickets, and delete them together with the conversation."""
    await agent.erase_data(metadata={"tenant": tenant, "user": user})
