// Drives React's useChat: node use_chat.js URL SCENARIO. Prints what the hook held at each point.

import { Window } from "happy-dom";

const window = new Window();
Object.assign(globalThis, { window, document: window.document });
globalThis.navigator ??= window.navigator;
const { createElement } = await import("react");
const { createRoot } = await import("react-dom/client");
const { useChat } = await import("@ai-sdk/react");
const ai = await import("ai");

const [url, scenario] = process.argv.slice(2);
const api = `${url}/api/chat`;
let chat;
let rendered = () => {};

async function until(condition) {
  while (!chat || !condition()) await new Promise((resolve) => (rendered = resolve));
}

async function mount(options) {
  const transport = new ai.DefaultChatTransport({ api });
  const sendAutomaticallyWhen = (options) =>
    ai.lastAssistantMessageIsCompleteWithApprovalResponses(options) || ai.lastAssistantMessageIsCompleteWithToolCalls(options);
  let current;
  function View() {
    const held = useChat({ id: "chat", transport, sendAutomaticallyWhen, ...options });
    if (mount.latest === current) chat = held;
    rendered();
    return null;
  }
  [chat, current] = [null, (mount.latest = {})];
  createRoot(document.createElement("div")).render(createElement(View));
  await until(() => true);
}

const parts = () => chat.messages.at(-1)?.parts ?? [];
const asking = () => parts().filter((part) => part.state === "approval-requested");
const says = (text) => parts().some((part) => part.text?.includes(text));
const settled = (condition) => until(() => chat.status === "ready" && condition());
const stored = async () => (await (await fetch(`${api}/chat`)).json()).messages;
const seen = {};

async function answer(...answers) {
  await settled(() => asking().length === answers.length);
  seen.asked = structuredClone(asking());
  for (const [index, { approval }] of seen.asked.entries()) {
    await chat.addToolApprovalResponse({ id: approval.id, ...answers[index] });
  }
  await settled(() => says("Done"));
}

const scenarios = {
  async approve() {
    await chat.sendMessage({ text: "Refund" });
    await answer({ approved: true }, { approved: false, reason: "Too much." });
  },
  async approveAfterReload() {
    await chat.sendMessage({ text: "Refund" });
    await mount({ messages: await ai.validateUIMessages({ messages: await stored() }) });
    await answer({ approved: true });
  },
  async approveOne() {
    await chat.sendMessage({ text: "Refund" });
    await answer({ approved: true });
  },
  async editAndRegenerate() {
    for (const text of ["One", "Two", "Three"]) await chat.sendMessage({ text });
    await settled(() => says("Three"));
    await chat.sendMessage({ text: "Second", messageId: chat.messages[2].id });
    await chat.regenerate();
    await settled(() => says("5"));
  },
  async retry() {
    await chat.sendMessage({ text: "Pay" });
    await until(() => chat.error);
    seen.error = chat.error.message;
    await chat.regenerate();
    await settled(() => says("Done"));
  },
  async once() {
    await chat.sendMessage({ text: "Go" });
    await settled(() => says("Hello"));
  },
  async clientTool() {
    seen.calls = [];
    await mount({
      onToolCall({ toolCall: { toolName, toolCallId, input } }) {
        seen.calls.push(input);
        void chat.addToolOutput({ tool: toolName, toolCallId, output: { city: "Oslo" } });
      },
    });
    await chat.sendMessage({ text: "Where?" });
    await settled(() => parts().some((part) => part.output?.city && part.providerExecuted));
    await answer({ approved: true });
  },
  async answerAfterReload() {
    await chat.sendMessage({ text: "Go" });
    await mount({ messages: await ai.validateUIMessages({ messages: await stored() }) });
    await chat.addToolOutput({ tool: "ask_user", toolCallId: parts().at(-1).toolCallId, output: "Red" });
    await settled(() => says("Done"));
  },
  async streamArguments() {
    void chat.sendMessage({ text: "Go" });
    await until(() => parts().some((part) => part.state === "input-streaming" && part.input?.text));
    seen.partial = parts().at(-1).input;
    await fetch(`${url}/release`);
    await settled(() => says("Done"));
  },
  async resume() {
    void chat.sendMessage({ text: "Go" });
    await until(() => says("Hel"));
    await chat.stop();
    await mount({ messages: await stored(), resume: true });
    await until(() => says("Hel"));
    await fetch(`${url}/release`);
    await settled(() => says("Hello"));
  },
};

await mount();
await scenarios[scenario]();
await ai.validateUIMessages({ messages: await stored() });
console.log(JSON.stringify({ ...seen, messages: chat.messages, stored: await stored() }));
process.exit(0);
