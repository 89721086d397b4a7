// Drives AG-UI's HttpAgent: node ag_ui.js URL SCENARIO. Prints what the agent held at each point.

import { HttpAgent } from "@ag-ui/client";

const [url, scenario] = process.argv.slice(2);
const connect = () => new HttpAgent({ url: `${url}/api/ag-ui`, threadId: "chat", initialState: { cart: ["tea"] } });
const seen = {};
let agent = connect();

async function approve() {
  seen.asked = agent.pendingInterrupts;
  const payloads = [{ approved: true }, { approved: false, reason: "Too much." }];
  const resume = seen.asked.map(({ id }, i) => ({ interruptId: id, status: "resolved", payload: payloads[i] }));
  await agent.runAgent({ resume });
}

const scenarios = {
  approve,
  async approveAfterReload() {
    agent = connect();
    await agent.runAgent({ forwardedProps: { catchUp: true } });
    await approve();
  },
  async approveAndRetry() {
    await approve();
    await approve();
  },
  async once() {},
  async streamArguments() {},
  async clientTool() {
    await approve();
    const calls = agent.messages.flatMap((message) => message.toolCalls ?? []);
    seen.calls = seen.pendingToolCallIds.map((toolCallId) => {
      agent.addMessage({ id: "output", role: "tool", toolCallId, content: '{"city": "Oslo"}' });
      return JSON.parse(calls.find(({ id }) => id === toolCallId).function.arguments);
    });
    await agent.runAgent();
  },
  async answerAfterReload() {
    agent = connect();
    await agent.runAgent({ forwardedProps: { catchUp: true } });
    const [{ id, message }] = agent.pendingInterrupts;
    seen.question = message;
    await agent.runAgent({ resume: [{ interruptId: id, status: "resolved", payload: { answer: "Red" } }] });
  },
  retry: () => agent.runAgent(),
};

agent.subscribe({
  onRunFinishedEvent: ({ event }) => void (seen.pendingToolCallIds = event.outcome.pendingToolCallIds),
  onCustomEvent: ({ event }) => void (seen[event.name] = event.value),
  async onToolCallArgsEvent({ event }) {
    if (scenario !== "streamArguments" || seen.partial) return;
    seen.partial = event.delta;
    await fetch(`${url}/release`);
  },
});
agent.addMessage({ id: "1", role: "user", content: "Refund" });
await agent.runAgent({}, { onRunErrorEvent: ({ event }) => void (seen.error = event.message) });
await scenarios[scenario]();
console.log(JSON.stringify({ ...seen, messages: agent.messages, state: agent.state, pending: agent.pendingInterrupts }));
