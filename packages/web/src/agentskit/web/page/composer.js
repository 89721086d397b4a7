// The message being written: its text, its attachments, and which message it replaces, if any.

import { createButton, createElement, findElement } from "./dom.js";
import { loadDraft, saveDraft } from "./drafts.js";
import { createAttachment } from "./messages.js";

const MAX_BODY_BYTES = Number(findElement("composer").dataset.akMaxBody);
const ENVELOPE_BYTES = 512; // The JSON around a message's parts in a request.

const formatSize = (bytes, roundingMode) => {
  const [unit, scale] = bytes >= 1e6 ? ["MB", 1e6] : bytes >= 1e3 ? ["kB", 1e3] : ["bytes", 1];
  return `${(bytes / scale).toLocaleString("en", { maximumFractionDigits: 1, roundingMode })} ${unit}`;
};

export class Composer {
  input = findElement("input");
  #files = [];
  #editing;
  /** `{userKey, chatId}` of the draft that is shown, once it has loaded. */
  #owner;
  #attaching = Promise.resolve();
  #openCount = 0;

  constructor() {
    const picker = findElement("files");
    findElement("attach").onclick = () => picker.click();
    picker.onchange = () => {
      this.#attachFiles([...picker.files]);
      picker.value = "";
    };
    findElement("cancel-edit").onclick = () => this.endEdit();
    this.input.onpaste = ({ clipboardData }) => {
      // An office program puts a picture of copied text beside the text itself.
      if (!clipboardData.getData("text/plain")) this.#attachFiles([...clipboardData.files]);
    };
    this.input.oninput = () => this.#saveDraft();
    this.input.onkeydown = (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      this.input.form.requestSubmit();
    };
  }

  /** Hide the draft, which stays stored. */
  close() {
    this.#openCount++;
    if (!this.#owner) return;
    this.#owner = undefined;
    this.draft = { parts: [] };
    this.#showError("");
  }

  /** Show the stored draft of `owner`, followed by whatever was typed while it loaded. */
  async open(owner) {
    const openCount = this.#openCount;
    const stored = await loadDraft(owner.userKey, owner.chatId);
    if (openCount !== this.#openCount) return;
    this.#owner = owner;
    const lostFiles = [...stored.parts, ...(stored.editing?.suspendedParts ?? [])].filter((part) => part.type === "file" && !part.url);
    const dropLost = (parts) => parts.filter((part) => !lostFiles.includes(part));
    const editing = stored.editing && { ...stored.editing, suspendedParts: dropLost(stored.editing.suspendedParts) };
    this.draft = { parts: [...dropLost(stored.parts), ...this.draft.parts], editing };
    this.#showError(lostFiles.map(({ filename }) => `The browser discarded “${filename}”. Attach it again.`).join(" "));
  }

  /** `{parts, editing}`. During an edit, `editing` has the `messageId` and the `suspendedParts`. */
  get draft() {
    const text = this.input.value;
    return { parts: [...this.#files, ...(text.trim() ? [{ type: "text", text }] : [])], editing: this.#editing };
  }

  set draft({ parts, editing }) {
    const text = parts.flatMap((part) => part.text || []).join("\n\n");
    if (text !== this.input.value) this.input.value = text;
    this.#editing = editing;
    findElement("editing").hidden = !editing;
    this.#setFiles(parts.filter((part) => part.type === "file"));
  }

  startEdit({ id, parts }) {
    const suspendedParts = this.#editing?.suspendedParts ?? this.draft.parts;
    this.draft = { parts, editing: { messageId: id, suspendedParts } };
    this.input.focus();
  }

  endEdit() {
    this.draft = { parts: this.#editing.suspendedParts };
    this.input.focus();
  }

  /** Resolves once every file that was picked has been read. */
  waitForFiles() {
    return this.#attaching;
  }

  /** Empty the composer, and return a function that puts the draft back if sending fails. */
  takeDraft() {
    const [{ parts, editing }, owner] = [this.draft, this.#owner];
    this.draft = { parts: editing?.suspendedParts ?? [] };
    this.#showError("");
    return () => this.#updateDraft(owner, (current) => (editing
      ? { parts, editing: { ...editing, suspendedParts: current.parts } }
      : { ...current, parts: [...parts, ...current.parts] }));
  }

  /** Change the draft of `owner`, even if the user has moved to another chat meanwhile. */
  async #updateDraft(owner, update) {
    const isShown = !owner || (owner.userKey === this.#owner?.userKey && owner.chatId === this.#owner?.chatId);
    if (isShown) this.draft = update(this.draft);
    else await saveDraft(owner.userKey, owner.chatId, update(await loadDraft(owner.userKey, owner.chatId)));
  }

  #setFiles(files) {
    this.#files = files;
    this.#saveDraft();
    findElement("attachments").replaceChildren(...files.map((file) => {
      const remove = createButton("remove", "×", () => {
        this.#setFiles(files.filter((other) => other !== file));
        this.#showError("");
      });
      remove.ariaLabel = `Remove ${file.filename ?? "the attachment"}`;
      return createElement("span", "attachment", createAttachment(file), remove);
    }));
  }

  #saveDraft() {
    if (!this.#owner) return;
    saveDraft(this.#owner.userKey, this.#owner.chatId, this.draft).catch(() => {
      this.#showError("The browser has no room to store this draft. Send it before you reload or switch chats.");
    });
  }

  #showError(text) {
    Object.assign(findElement("composer-error"), { textContent: text, hidden: !text });
  }

  #attachFiles(files) {
    const owner = this.#owner;
    this.#attaching = this.#attaching.then(async () => {
      const errors = [];
      for (const file of files) await this.#attachFile(owner, file).catch((error) => errors.push(error.message));
      this.#showError(errors.join(" "));
    });
  }

  async #attachFile(owner, file) {
    const part = { type: "file", url: `data:${file.type || "application/octet-stream"};base64,`, mediaType: file.type, filename: file.name };
    const usedBytes = new Blob([JSON.stringify([...this.draft.parts, part])]).size + ENVELOPE_BYTES;
    const limit = Math.max(0, Math.floor(((MAX_BODY_BYTES - usedBytes) * 3) / 4)); // In base64.
    if (file.size > limit) {
      const more = this.#files.length ? " more" : "";
      throw new Error(`“${file.name}” is ${formatSize(file.size, "ceil")}. This message has room for ${formatSize(limit, "floor")}${more}.`);
    }
    const reader = new FileReader();
    reader.readAsDataURL(file);
    await new Promise((resolve) => (reader.onloadend = resolve));
    if (reader.error) throw new Error(`“${file.name}” could not be read: ${reader.error.message}`);
    part.url = reader.result;
    await this.#updateDraft(owner, (draft) => ({ ...draft, parts: [...draft.parts, part] }));
  }
}
