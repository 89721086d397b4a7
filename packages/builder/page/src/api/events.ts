import { executionAt } from "./client";
import type { RunEvent } from "./types";

const LAST: RunEvent["type"][] = ["execution_done", "execution_error"];
const NAMES: RunEvent["type"][] = [
  "execution_start",
  "execution_resumed",
  "execution_paused",
  "agent_start",
  "agent_iteration",
  "agent_item",
  "agent_token",
  "agent_reset",
  "agent_tool",
  "agent_tool_done",
  "agent_done",
  "agent_error",
  "agent_skipped",
  "approval_requested",
  "approval_decided",
  ...LAST,
];
const BATCH_MS = 50;
const RETRY_MS = 1000;

type Listener = {
  onEvents(events: RunEvent[]): void;
  onConnection(connected: boolean): void;
};

/**
 * Deliver each of an execution's events once, in order and in batches, until the last or `signal`.
 *
 * A hidden tab hangs up and catches up later, because a browser has only six connections to a host.
 */
export function follow(id: string, listener: Listener, signal: AbortSignal): void {
  let source: EventSource | undefined;
  let retry: number | undefined;
  let after = 0;
  let ended = false;
  const batch: RunEvent[] = [];

  function deliver() {
    if (!signal.aborted) listener.onEvents(batch.splice(0));
  }

  function receive(message: MessageEvent<string>) {
    after = Number(message.lastEventId);
    const event: RunEvent = { ...JSON.parse(message.data), number: after };
    if (batch.push(event) === 1) setTimeout(deliver, BATCH_MS);
    ended = LAST.includes(event.type);
    if (ended) hangUp();
  }

  function hangUp() {
    source?.close();
    clearTimeout(retry);
  }

  function connect() {
    hangUp();
    if (ended || signal.aborted || document.hidden) return;
    source = new EventSource(`/api${executionAt(id)}/stream?after=${after}`);
    for (const name of NAMES) source.addEventListener(name, receive);
    source.onopen = () => listener.onConnection(true);
    source.onerror = () => {
      hangUp(); // EventSource's own retries stop for good at a proxy's 502.
      listener.onConnection(false);
      retry = setTimeout(connect, RETRY_MS);
    };
  }

  document.addEventListener("visibilitychange", connect, { signal });
  signal.addEventListener("abort", hangUp);
  connect();
}
