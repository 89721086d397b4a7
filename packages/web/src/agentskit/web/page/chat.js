// The page's state, and what each of its controls does.

import "./theme.js";

import { HttpError, applyChunk, createId, getJSON, isPending, postAction, postJSON, readChunks, sendRequest } from "./api.js";
import { Composer } from "./composer.js";
import { createElement, findElement, reconcileChildren } from "./dom.js";
import { deleteExpiredFiles } from "./drafts.js";
import { renderMessages, rendererLoaded } from "./messages.js";
import { closeDrawer, isDrawerOpen, refreshChatList, resetChatList } from "./sidebar.js";

const MAX_RETRY_DELAY_MS = 5000;
const REPLY_END_TIMEOUT_MS = 2000;
const PAUSED_POLL_INTERVAL_MS = 5000;

const composer = new Composer();

/** The chat in view. Leaving it aborts its requests, but not the reply on the server. */
let chat;

function openChat() {
  chat?.controller.abort();
  if (!location.hash) history.replaceState(null, "", `#${createId()}`);
  const id = location.hash.slice(1);
  chat = { id, path: `api/chat/${id}`, messages: [], queued: [], status: "idle", actionCount: 0, controller: new AbortController() };
  composer.close();
  closeDrawer();
  composer.input.focus();
  isPinned = true;
  render();
  loadChat(chat);
}

const listChats = () => refreshChatList(chat.id, deleteChat);

/**
 * Open the draft of whoever is signed in. If that is no longer the user for whom `chat` was
 * loaded, open the chat afresh and throw, so that nothing of theirs is shown or sent.
 */
async function verifyUser(chat) {
  const { signal } = chat.controller;
  const { userKey } = await getJSON("page/session", signal);
  if (chat.userKey !== undefined && chat.userKey !== userKey) {
    resetChatList();
    openChat();
  }
  signal.throwIfAborted();
  chat.userKey = userKey;
  await (chat.draftLoaded ??= composer.open({ userKey, chatId: chat.id }).then(() => void listChats()));
}

/** Show the chat as the server has it, unless the user acts before the response arrives. */
async function fetchChat(chat) {
  const { actionCount } = chat;
  await verifyUser(chat);
  const stored = await getJSON(chat.path, chat.controller.signal);
  await rendererLoaded;
  if (actionCount !== chat.actionCount) return;
  Object.assign(chat, stored, { problem: null, isLoaded: true });
  render();
}

/** Fetch the chat and follow its reply. It retries while the server is unreachable. */
async function loadChat(chat) {
  const { signal } = chat.controller;
  const { actionCount } = chat;
  const isCurrent = () => !signal.aborted && actionCount === chat.actionCount;
  for (let delay = 250; isCurrent(); delay = Math.min(delay * 2, MAX_RETRY_DELAY_MS)) {
    try {
      await fetchChat(chat);
      if (chat.status !== "streaming" || !isCurrent()) return;
      const response = await sendRequest(`${chat.path}/stream`, { signal });
      if (response.status !== 204) return await followReply(chat, response);
    } catch (error) {
      if (error instanceof HttpError) {
        Object.assign(chat, { isLoaded: false, status: "idle" });
        return showProblem(chat, error.message, () => loadChat(chat));
      }
      showProblem(chat, "The server cannot be reached. Trying again…");
    }
    await new Promise((resolve) => setTimeout(resolve, delay));
  }
}

/** The part of a message's id that stays the same from one load to the next. */
const getTurnId = (messageId) => messageId.split(".")[0];

/** What `GET /api/chat/{id}/summary` gives if the server has the chat as it is in view. */
function summarizeChat({ status, messages, queued }) {
  const replyParts = messages.at(-1)?.role === "assistant" ? messages.at(-1).parts : [];
  return {
    status,
    queued,
    turnIds: messages.filter(({ role }) => role === "user").map(({ id }) => getTurnId(id)),
    pendingCount: replyParts.filter(isPending).length,
    lastText: replyParts.map((part) => (part.type === "text" ? part.text : "")).join(""),
  };
}

/** Take in the turns that another tab or device has added, edited or deleted. */
async function synchronizeChat(chat) {
  const { actionCount } = chat;
  await verifyUser(chat);
  if (chat.status === "streaming") return;
  const stored = await getJSON(`${chat.path}/summary`, chat.controller.signal);
  const isSame = Object.entries(summarizeChat(chat)).every(([name, value]) => `${stored[name]}` === `${value}`);
  if (!isSame && actionCount === chat.actionCount && chat.status !== "streaming") {
    chat.actionCount++; // Supersedes any other load.
    loadChat(chat);
  }
}

function showProblem(chat, text, retry) {
  chat.problem = { text, retry };
  render();
}

const describeError = (error) => (error instanceof HttpError ? error.message : "That did not reach the server.");

/** Continue the reply below a message that has joined its run, as a load would show it. */
function appendUserMessage({ messages }, message) {
  const reply = messages.pop();
  // Only the last message is drawn again, so this one needs a new node.
  if (reply.parts.length) messages.push({ ...reply });
  messages.push(message, { id: `${getTurnId(message.id)}.reply`, role: "assistant", parts: [] });
}

async function followReply(chat, response) {
  let status = "idle";
  chat.queued = []; // The stream reports any.
  for await (const chunk of readChunks(response)) {
    if (chunk.type === "start" && chat.messages.at(-1)?.id !== chunk.messageId) {
      chat.messages.at(-1).id = chunk.messageId.replace(/reply$/, "user");
      chat.messages.push({ id: chunk.messageId, role: "assistant", parts: [] });
    }
    if (chunk.type === "data-queued") chat.queued = chunk.data;
    else if (chunk.type === "data-user-message") appendUserMessage(chat, chunk.data);
    else applyChunk(chat.messages.at(-1), chunk);
    if (chunk.type === "error") [status, chat.error] = ["error", chunk.errorText];
    if (chunk.type === "abort") status = "stopped";
    if (chunk.finishReason === "tool-calls") status = "paused";
    render();
  }
  chat.status = status;
  chat.onReplyEnd?.();
  render();
  listChats();
  synchronizeChat(chat).catch(() => {}); // The next action reports an unreachable server.
}

/** Post `body`, showing `messages` meanwhile. If the server does not accept it, call `rollBack`. */
async function submitAction(messages, body, rollBack) {
  const current = chat;
  const previousMessages = current.messages;
  const lastMessageId = previousMessages.at(-1)?.id; // The server deletes no later turn.
  Object.assign(current, { messages, status: "streaming", error: null, problem: null });
  current.actionCount++;
  isPinned = true;
  render();
  let response;
  try {
    // Not aborted on leaving the chat: whether the message arrived would then be unknown.
    response = await (current.submission = postAction({ id: current.id, lastMessageId, ...body }));
    if (messages.length === 1) listChats();
    const { signal } = current.controller;
    await followReply(current, new Response(response.body.pipeThrough(new TransformStream(), { signal })));
  } catch (error) {
    if (!response) {
      rollBack?.();
      current.messages = previousMessages;
    }
    current.status = "idle";
    await loadChat(current);
    if (!response) showProblem(current, describeError(error));
  }
}

const isBusy = () => ["streaming", "paused", "waiting"].includes(chat.status);
const findMessageIndex = (id) => chat.messages.findIndex((message) => getTurnId(message.id) === getTurnId(id));

async function sendMessage(event) {
  event.preventDefault();
  const current = chat;
  if (current.isSending) return;
  current.isSending = true;
  try {
    await composer.waitForFiles();
    // Without the history, it would arrive on top of the new turn.
    await (current.isLoaded ? verifyUser(current) : fetchChat(current));
  } catch (error) {
    return showProblem(current, describeError(error));
  } finally {
    current.isSending = false;
  }
  const { parts, editing } = composer.draft;
  if (current !== chat || !parts.length) return;
  if (!editing && ["streaming", "waiting"].includes(chat.status)) return steerTurn(current, parts);
  const question = !editing && parts.every((part) => part.text) && findOpenQuestion();
  if (question) return submitAnswer(question, { state: "output-available", output: parts[0].text, toolMetadata: question.toolMetadata }, composer.takeDraft());
  if (isBusy()) return showProblem(chat, `${chat.status === "paused" ? "Answer the call" : "Wait for the reply"} first, or stop the turn.`);
  const index = editing ? findMessageIndex(editing.messageId) : chat.messages.length;
  if (index < 0) {
    composer.draft = { parts: [...parts, ...editing.suspendedParts] };
    return showProblem(chat, "The message that you were editing is no longer in this chat. Send adds your text as a new one.");
  }
  const message = { id: editing?.messageId ?? createId(), role: "user", parts };
  const body = { messages: [message], messageId: editing?.messageId };
  submitAction([...chat.messages.slice(0, index), message], body, composer.takeDraft());
}

/** Add a message to the turn under way. If that turn has just ended, the message starts the next. */
async function steerTurn(current, parts) {
  const rollBack = composer.takeDraft();
  Object.assign(current, { isSending: true, problem: null });
  render();
  try {
    await current.submission?.catch(() => {}); // The server must have the turn first.
    await postJSON(`${current.path}/steer`, { parts });
    isPinned = true;
    await synchronizeChat(current).catch(() => {});
  } catch (error) {
    if (error.status === 409 && current.status === "streaming") {
      await new Promise((resolve) => setTimeout((current.onReplyEnd = resolve), REPLY_END_TIMEOUT_MS));
    }
    if (error.status === 409 && current === chat && !isBusy()) {
      const message = { id: createId(), role: "user", parts };
      submitAction([...chat.messages, message], { messages: [message] }, rollBack);
    } else {
      rollBack();
      showProblem(current, describeError(error));
    }
  } finally {
    current.isSending = false;
  }
}

/** The call of `ask_user` that the composer answers, if nothing else is pending. */
function findOpenQuestion() {
  const pending = chat.status === "paused" ? chat.messages.at(-1).parts.filter(isPending) : [];
  return pending.length === 1 && pending[0].type === "tool-ask_user" && !pending[0].providerExecuted && pending[0];
}

function regenerateReply() {
  const index = chat.messages.findLastIndex((message) => message.role === "user");
  const body = { messages: [chat.messages[index]], trigger: "regenerate-message" };
  if (!isBusy()) submitAction(chat.messages.slice(0, index + 1), body);
}

/** Unlike a regeneration, this never starts over a turn that another tab has finished meanwhile. */
function retryTurn() {
  const index = chat.messages.findLastIndex((message) => message.role === "user");
  if (!isBusy()) submitAction(chat.messages.slice(0, index + 1), { trigger: "retry" });
}

const actions = {
  edit: (message) => composer.startEdit(message),
  regenerate: regenerateReply,
  decide: (part, approved, reason) =>
    submitAnswer(part, { state: "approval-responded", approval: { id: part.toolMetadata.requestId, approved, reason } }),
  resolve: (part, result) => submitAnswer(part, { ...result, toolMetadata: part.toolMetadata }),
};

function submitAnswer(part, answer, restoreDraft) {
  if (chat.status === "streaming") return;
  const { state } = part;
  part.state = "approval-responded";
  const body = { messages: [{ role: "assistant", parts: [answer] }] };
  submitAction(chat.messages, body, () => {
    part.state = state;
    restoreDraft?.();
  });
}

async function stopReply() {
  const current = chat;
  const wasPaused = current.status !== "streaming";
  try {
    await sendRequest(`${current.path}/stop`, { method: "POST" });
    if (wasPaused) await loadChat(current);
  } catch (error) {
    showProblem(current, `Could not stop: ${error.message}`, stopReply);
  }
}

async function deleteChat({ id, title }) {
  if (!confirm(`Delete “${title}”?`)) return;
  try {
    await sendRequest(`api/chat/${id}`, { method: "DELETE" });
    if (id === chat.id) location.hash = createId();
    else listChats();
  } catch (error) {
    showProblem(chat, `Could not delete: ${error.message}`);
  }
}

let frameId = 0;
let isPinned = true; // The view follows the reply unless the user has scrolled up.

function render() {
  frameId ||= requestAnimationFrame(() => {
    frameId = 0;
    const focused = document.activeElement;
    document.body.dataset.akStatus = chat.status;
    findElement("messages").ariaBusy = chat.status === "streaming";
    renderMessages(findElement("messages"), chat.messages, actions);
    const statusText = { error: chat.error, stopped: "Stopped.", waiting: "This turn continues elsewhere or later." }[chat.status];
    const notice = chat.problem ?? (statusText ? { text: statusText, retry: chat.messages.length && !isBusy() && retryTurn } : null);
    findElement("notice").hidden = !notice;
    findElement("notice").dataset.akNotice = chat.problem ? "error" : chat.status;
    findElement("notice-text").textContent = notice?.text ?? "";
    Object.assign(findElement("retry"), { hidden: !notice?.retry, onclick: notice?.retry || null });
    findElement("empty").hidden = chat.messages.length > 0;
    findElement("stop").hidden = !isBusy();
    findElement("send").hidden = isBusy() && !composer.draft.parts.length;
    reconcileChildren(findElement("queue"), chat.queued, (text) => text, (text) => createElement("li", "queued", text || "Attachment"));
    // Focus goes on from a control that is gone, though never to another call's Approve.
    if (!focused.checkVisibility({ visibilityProperty: true })) {
      (matchMedia("(hover: none)").matches ? scroller : composer.input).focus(); // No on-screen keyboard.
    }
    if (isPinned) scroller.scrollTop = scroller.scrollHeight;
  });
}

const scroller = findElement("scroll");
let lastScrollTop = 0;
scroller.onscroll = () => {
  const isAtEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 8;
  isPinned = isAtEnd || (isPinned && scroller.scrollTop >= lastScrollTop);
  lastScrollTop = scroller.scrollTop;
};
// A phone's keyboard or a growing draft shrinks the view, which must stay at its end.
new ResizeObserver(render).observe(scroller);

// The second click of a double click lands on whatever replaced the button: Stop after Send, or
// the Approve of a call that the user has not read.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button:not([data-ak-theme-toggle])")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });

findElement("composer").onsubmit = sendMessage;
composer.input.addEventListener("input", render); // During a reply, Send appears with the draft.
findElement("stop").onclick = stopReply;
findElement("new").onclick = () => (location.hash = createId());
onkeydown = ({ key, isComposing }) => {
  if (key !== "Escape" || isComposing) return;
  if (isDrawerOpen()) closeDrawer();
  else if (composer.draft.editing) composer.endEdit();
  else if (chat.status === "streaming") stopReply();
};
onfocus = () => void (chat.isLoaded ? synchronizeChat(chat).catch(() => {}) : chat.problem?.retry?.());
// An operator or a worker may continue a paused turn.
setInterval(() => {
  if (["paused", "waiting"].includes(chat.status) && !document.hidden) synchronizeChat(chat).catch(() => {});
}, PAUSED_POLL_INTERVAL_MS);
onhashchange = openChat;
openChat();
deleteExpiredFiles().catch(() => {}); // Saving a draft reports storage that is unavailable.
