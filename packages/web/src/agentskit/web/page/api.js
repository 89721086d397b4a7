// Talks to the server in the AI SDK's UI message stream, and folds that stream into messages.

/** A response with an error status. */
export class HttpError extends Error {}

export const createId = () => crypto.getRandomValues(new BigUint64Array(2)).reduce((id, n) => id + n.toString(36), "");

export async function sendRequest(path, options) {
  const response = await fetch(path, options);
  if (response.ok) return response;
  const { status } = response;
  throw Object.assign(new HttpError((await response.text()).slice(0, 500) || `Error ${status}`), { status });
}

export async function getJSON(path, signal) {
  return parseJSON(await (await sendRequest(path, { signal })).text());
}

export const postJSON = (path, body) =>
  sendRequest(path, { method: "POST", headers: { "content-type": "application/json" }, body: JSON.stringify(body) });

export function postAction(body) {
  // In the background, a reply goes on while the page is closed or shows another chat.
  return postJSON("api/chat", { ...body, background: true });
}

/** The chunks of a response. Throws if the connection ends before the stream does. */
export async function* readChunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let read; !(read = await reader.read()).done; ) {
    const lines = read.value.split("\n");
    lines[0] = rest + lines[0];
    rest = lines.pop();
    for (const line of lines) {
      if (line === "data: [DONE]") return;
      if (line.startsWith("data: ")) yield parseJSON(line.slice(6));
    }
  }
  throw new TypeError("The connection was lost.");
}

const INPUT_STATES = {
  "tool-input-start": "input-streaming",
  "tool-input-available": "input-available",
  "tool-input-error": "output-error",
};

/** Whether the server waits for this client's answer to a call. */
export const isPending = ({ state, providerExecuted }) =>
  state === "approval-requested" || (state === "input-available" && providerExecuted === false);

/** Change an assistant's message as one chunk says. */
export function applyChunk(message, chunk) {
  const { type, ...fields } = chunk;
  const { parts } = message;
  const step = parts.slice(parts.findLastIndex((part) => part.type === "step-start") + 1);
  const isCall = (part) => part.toolCallId === chunk.toolCallId;
  if (type === "start-step") parts.push({ type: "step-start" });
  else if (/^(text|reasoning)-start$/.test(type)) parts.push({ type: type.slice(0, -6), text: "" });
  else if (type === "tool-input-delta") parts.findLast(isCall).inputText += chunk.inputTextDelta;
  else if (type.endsWith("-delta")) parts.findLast((part) => `${part.type}-delta` === type).text += chunk.delta;
  else if (type === "reset-step") parts.length -= step.length;
  else if (type.startsWith("source-")) parts.push(chunk);
  else if (type === "data-plan") {
    const plan = parts.find((part) => part.type === type);
    if (plan) plan.data = chunk.data;
    else parts.push(chunk);
  } else if (type.startsWith("tool-input-")) {
    if (!step.some(isCall)) parts.push({ type: `tool-${chunk.toolName}`, toolCallId: chunk.toolCallId });
    Object.assign(parts.findLast(isCall), fields, { state: INPUT_STATES[type], inputText: "" });
  } else if (type === "tool-approval-request") {
    const approval = { id: chunk.approvalId, descriptor: chunk.approvalDescriptor };
    Object.assign(parts.findLast(isCall), { state: "approval-requested", approval });
  } else if (type.startsWith("tool-output-")) {
    Object.assign(parts.findLast(isCall) ?? {}, { preliminary: false }, fields, { state: type.slice(5) });
  } else if (type === "finish") {
    message.metadata = { ...chunk.messageMetadata, finishReason: chunk.finishReason };
  }
}

/** JSON in which a long integer keeps its digits: an id up for approval must not be rounded. */
function parseJSON(text) {
  const exact = (_, value, context) =>
    Number.isInteger(value) && !Number.isSafeInteger(value) && context ? JSON.rawJSON(context.source) : value;
  return JSON.parse(text, exact);
}
