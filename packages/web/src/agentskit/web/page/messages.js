// Draws messages. `actions` has edit(message), regenerate(), decide(part, approved, reason) and
// resolve(part, result).

import { isPending } from "./api.js";
import { createButton, createCopyButton, createElement, reconcileChildren } from "./dom.js";
import { createQuestionForm, isQuestion } from "./questions.js";

// A package that was installed without Node.js has no renderer, and shows replies as they are written.
let renderMarkdown = (node, text) => node.replaceChildren(createElement("div", "text", text));

/** Resolves once messages can be rendered. The rest of the page does not wait for it. */
export const rendererLoaded = import("./markdown/markdown.js").then(
  (renderer) => ({ renderMarkdown } = renderer),
  () => console.warn("Markdown is shown as plain text. Reinstall agentskit-web with Node.js 26 or later to render it."),
);

const STATES = {
  "input-streaming": "writing",
  "input-available": "running",
  "approval-requested": "needs approval",
  "approval-responded": "running",
  "output-available": "done",
  "output-error": "failed",
  "output-denied": "denied",
};

export const getText = (message) =>
  message.parts.filter((part) => part.type === "text").map((part) => part.text).join("\n\n");

const messageNodes = new WeakMap();

/** Only the last message ever changes, so the cost of a token does not grow with the chat. */
export function renderMessages(parent, messages, actions) {
  reconcileChildren(parent, messages, (message) => message, (message) => {
    const node = createElement("article", "message", createElement("div", "parts"), createFooter(message, actions));
    node.dataset.akRole = message.role;
    messageNodes.set(message, node);
    updateMessage(message, actions);
    return node;
  });
  if (messages.length) updateMessage(messages.at(-1), actions);
}

function updateMessage(message, actions) {
  const node = messageNodes.get(message);
  const isSource = (part) => part.type.startsWith("source-");
  const parts = message.parts.filter((part) => part.type !== "step-start" && !isSource(part));
  const sources = new Map(message.parts.filter(isSource).map((part) => [part.url ?? part.title, part]));
  if (sources.size) parts.push({ type: "sources", sources: [...sources.values()] });
  const key = (part) => part.text ?? part.url ?? JSON.stringify(part);
  reconcileChildren(node.firstChild, parts, key, (part, old) => renderPart(part, old, message.role, actions));
  const { agentName, usage, finishReason } = message.metadata ?? {};
  const notes = [
    agentName,
    finishReason === "length" && "Cut short at the token limit",
    usage?.outputTokens && `${usage.inputTokens.toLocaleString()} tokens in, ${usage.outputTokens.toLocaleString()} out`,
  ];
  node.lastChild.lastChild.textContent = notes.filter(Boolean).join(" · ");
}

function createFooter(message, actions) {
  const again = message.role === "user"
    ? createButton("edit", "Edit", () => actions.edit(message))
    : createButton("regenerate", "Regenerate", actions.regenerate);
  return createElement("footer", "actions", createCopyButton(() => getText(message)), again, createElement("span", "usage"));
}

function renderPart(part, old, role, actions) {
  if (part.type === "file") return createAttachment(part);
  if (role === "user") return createElement("div", "text", part.text);
  if (part.type === "sources") return createElement("ul", "sources", part.sources.map(createSource));
  if (part.type === "data-plan") {
    return createElement("ul", "plan", part.data.map(({ text, done }) => createElement("li", "", done ? "☑ " : "☐ ", text)));
  }
  if (part.type === "text") {
    const node = old?.matches("[data-ak-markdown]") ? old : createElement("div", "markdown");
    renderMarkdown(node, part.text);
    return node;
  }
  if (part.type === "reasoning") {
    const node = old?.matches("[data-ak-reasoning]")
      ? old
      : createElement("details", "reasoning", createElement("summary", "", "Reasoning"), createElement("div", "text"));
    node.lastChild.textContent = part.text;
    return node;
  }
  return createToolCall(part, old, actions);
}

/** The server gives a `url` only for http and https. */
function createSource({ title, url }) {
  const link = url && Object.assign(createElement("a", "", title), { href: url, title: url, target: "_blank", rel: "noreferrer" });
  return createElement("li", "", link || title);
}

function getStatusText(part) {
  if (part.preliminary) return "running";
  if (isPending(part) && getPendingReason(part) !== "approval") return "needs an answer";
  return (part.state === "output-error" && part.toolMetadata?.reason) || STATES[part.state];
}

const getPendingReason = (part) => (part.state === "approval-requested" ? part.approval.descriptor.reason : "external");

export function createAttachment({ url, mediaType, filename }) {
  if (!url.startsWith("data:image/")) return createElement("span", "file", filename || mediaType);
  return Object.assign(createElement("img", "image"), { src: url, alt: filename || "An attached image" });
}

function createToolCall(part, old, actions) {
  const isAsking = isPending(part) && isQuestion(part);
  const values = Object.entries(isAsking ? {} : (part.input ?? {}));
  const preview = part.inputText?.slice(-200) || values.map(([, value]) => formatValue(value)).join(", ").slice(0, 200);
  const node = createElement(
    "details",
    "tool",
    createElement(
      "summary",
      "",
      createElement("span", "tool-name", part.type.slice(5)),
      createElement("span", "tool-preview", formatValue(preview)),
      createElement("span", "tool-status", getStatusText(part)),
    ),
    values.length && createElement("dl", "arguments", values.flatMap(([name, value]) => [
      createElement("dt", "", formatValue(name)),
      createElement("dd", "", createElement("pre", "", formatValue(value))),
    ])),
    (part.errorText ?? part.output) && createElement("pre", "result", formatValue(part.errorText ?? part.output)),
    isAsking ? createQuestionForm(part, actions) : isPending(part) && createApproval(part, actions),
  );
  node.dataset.akState = isPending(part) ? "approval-requested" : part.state;
  node.open = isPending(part) || Boolean(old?.open && old.dataset.akState !== "approval-requested");
  return node;
}

function createOutcomeQuestion(part, actions) {
  return createElement(
    "div",
    "approval",
    createElement("p", "", "This call was interrupted. Check whether it took effect."),
    createButton("not-applied", "It did not", () => actions.resolve(part, { state: "output-error" })),
    createButton("applied", "It took effect", () => actions.resolve(part, { state: "output-available" })),
  );
}

function createApproval(part, actions) {
  if (getPendingReason(part) === "outcome unknown") return createOutcomeQuestion(part, actions);
  const obstacle = getPendingReason(part) === "external" && "This tool runs elsewhere, so here it can only be denied.";
  const reason = Object.assign(createElement("input", "reason"), { placeholder: "Reason, if you deny" });
  reason.ariaLabel = reason.placeholder;
  const approve = createButton("approve", "Approve", () => actions.decide(part, true));
  approve.dataset.akPrimary = "";
  const deny = createButton("deny", "Deny", () => actions.decide(part, false, reason.value));
  const { newTargets = [], untrustedSources = [] } = part.approval?.descriptor ?? {};
  const warnings = [
    ...newTargets.map((target) => `New target, which you did not name: ${target}`),
    ...untrustedSources.map((source) => `Untrusted content came from ${source}`),
  ].map((text) => createElement("p", "", formatValue(text)));
  return createElement("div", "approval", obstacle && createElement("p", "", obstacle), ...warnings, reason, deny, !obstacle && approve);
}

/** A value as text, with the characters that could hide or reorder part of it spelled out. */
function formatValue(value) {
  const text = typeof value === "string" ? value : JSON.stringify(value, null, 2);
  return text.replace(/(?![\n\t]|\r\n)[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0).toString(16)}}`);
}
