/** How events change what is shown of a run. */

import type { AgentEvent, AgentResult, Execution, ExecutionEvent, RunEvent } from "../api/types";
import { plural } from "../ui/format";

export type ToolUse = {
  tool: string;
  arguments?: Record<string, unknown>;
  text?: string;
  isError?: boolean;
};

/** A node's result, and what only the stream tells: its text so far, and its tool calls by id. */
export type Progress = AgentResult & { streamed: string; tools: Map<string, ToolUse> };

/** How far a node in a loop or with `forEach` has got, or "" for any other. */
export function describeRepetition({ iteration, completedItems }: AgentResult): string {
  return [
    iteration > 1 && `iteration ${iteration}`,
    completedItems && plural(completedItems, "item"),
  ]
    .filter(Boolean)
    .join(" · ");
}

export type Run = { execution?: Execution; agents: Map<string, Progress> };

export function runOf(execution: Execution): Run {
  const fresh = (result: AgentResult): Progress => ({ ...result, streamed: "", tools: new Map() });
  return {
    execution,
    agents: new Map(execution.agents.map((each) => [each.agentId, fresh(each)])),
  };
}

/**
 * The stream replays from its start, as a record has no tokens or tool calls. Events that the
 * record already covers add only those, so a reload never shows an old status or approval.
 */
export function advance(run: Run, events: RunEvent[]): Run {
  let { execution } = run;
  if (!execution) return run;
  const agents = new Map(run.agents);
  const update = (id: string, change: (before: Progress) => Partial<Progress>) => {
    const before = agents.get(id)!;
    agents.set(id, { ...before, ...change(before) });
  };
  for (const event of events) {
    const isNews = event.number > execution.lastEventId;
    if ("agentId" in event) {
      update(event.agentId, (before) => ({
        ...activity(before, event),
        ...(isNews && state(event)),
      }));
    } else if (isNews) {
      execution = afterward(execution, event);
      if ("result" in event)
        for (const each of event.result.agents) update(each.agentId, () => each);
    }
  }
  return { execution, agents };
}

function afterward(execution: Execution, event: ExecutionEvent): Execution {
  if ("result" in event) return event.result;
  return { ...execution, status: event.type === "execution_paused" ? "paused" : "running" };
}

function activity({ streamed, tools }: Progress, event: AgentEvent): Partial<Progress> {
  switch (event.type) {
    case "agent_start":
    case "agent_iteration":
    case "agent_reset":
      return { streamed: "" };
    case "agent_token":
      return { streamed: streamed + event.token };
    case "agent_tool":
    case "agent_tool_done":
      return { tools: new Map(tools).set(event.callId, { ...tools.get(event.callId), ...event }) };
    default:
      return {};
  }
}

function state(event: AgentEvent): Partial<AgentResult> {
  switch (event.type) {
    case "agent_start":
      return { status: "running", attempts: event.attempt };
    case "agent_iteration":
      return { status: "pending", iteration: event.iteration, completedItems: 0 };
    case "agent_item":
      return { completedItems: event.completedItems };
    case "agent_done":
    case "agent_error":
      return event.agentResult;
    case "agent_skipped":
      return { status: event.status };
    case "approval_requested":
      return { status: "paused", pending: event.pending };
    case "approval_decided":
      return { status: "pending", pending: [] };
    default:
      return {};
  }
}
