// Stores a draft per tab. Its text is in sessionStorage, which is written synchronously and so
// survives an immediate reload. Attachments exceed that store's quota, and go to IndexedDB.

import { createId } from "./api.js";

// IndexedDB outlives the tab, so the attachments of closed tabs are deleted at this age.
const FILE_RETENTION_MS = 7 * 24 * 60 * 60 * 1000;

const fileIds = new WeakMap();
let database;

function awaitRequest(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function openFileStore() {
  database ??= awaitRequest(Object.assign(indexedDB.open("ak-draft-files", 1), {
    onupgradeneeded: ({ target }) => target.result.createObjectStore("files"),
  }));
  return (await database).transaction("files", "readwrite").objectStore("files");
}

/** Ids start with their time, so expired ones form a range. */
export async function deleteExpiredFiles() {
  (await openFileStore()).delete(IDBKeyRange.upperBound(String(Date.now() - FILE_RETENTION_MS)));
}

const getKey = (userKey, chatId) => `ak-draft-v2:${location.pathname}:${userKey}:${chatId}`;
const readRecord = (key) => JSON.parse(sessionStorage.getItem(key)) ?? { parts: [] };
const listParts = ({ parts, editing }) => [...parts, ...(editing?.suspendedParts ?? [])];

function mapParts({ parts, editing }, convert) {
  return { parts: parts.map(convert), editing: editing && { ...editing, suspendedParts: editing.suspendedParts.map(convert) } };
}

/** Version 1 held text with no owner, so it is adopted only where there is a single user. */
function migrateDraft(chatId) {
  const oldKey = `ak-draft-v1:${location.pathname}:${chatId}`;
  const text = sessionStorage.getItem(oldKey);
  if (text === null) return;
  sessionStorage.removeItem(oldKey);
  sessionStorage.setItem(getKey("", chatId), JSON.stringify({ parts: [{ type: "text", text }] }));
}

/**
 * The draft `{parts, editing?: {messageId, suspendedParts}}`, in which a file has no `url` if the
 * browser has discarded its content.
 */
export async function loadDraft(userKey, chatId) {
  if (!userKey) migrateDraft(chatId);
  const record = readRecord(getKey(userKey, chatId));
  const urls = new Map();
  for (const { fileId } of listParts(record).filter((part) => part.fileId)) {
    urls.set(fileId, await openFileStore().then((store) => awaitRequest(store.get(fileId))).catch(() => undefined));
  }
  return mapParts(record, ({ fileId, ...part }) => {
    if (fileId) fileIds.set(Object.assign(part, { url: urls.get(fileId) }), fileId);
    return part;
  });
}

/** Replace the stored draft. Rejects if the browser's storage is full or disabled. */
export async function saveDraft(userKey, chatId, draft) {
  const key = getKey(userKey, chatId);
  const obsoleteIds = new Set(listParts(readRecord(key)).flatMap((part) => part.fileId ?? []));
  const newFiles = [];
  const record = mapParts(draft, (part) => {
    if (part.type !== "file") return part;
    if (!obsoleteIds.delete(fileIds.get(part))) {
      fileIds.set(part, `${Date.now()}-${createId()}`);
      newFiles.push([part.url, fileIds.get(part)]);
    }
    return { ...part, url: undefined, fileId: fileIds.get(part) };
  });
  if (record.parts.length || record.editing) sessionStorage.setItem(key, JSON.stringify(record));
  else sessionStorage.removeItem(key);
  if (!newFiles.length && !obsoleteIds.size) return;
  const store = await openFileStore();
  const requests = [...[...obsoleteIds].map((id) => store.delete(id)), ...newFiles.map((file) => store.put(...file))];
  store.transaction.commit(); // Now, in case the page is about to be reloaded.
  await Promise.all(requests.map(awaitRequest));
}
