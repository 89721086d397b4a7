// The list of chats, which is a drawer on a narrow screen.

import { sendRequest } from "./api.js";
import { createButton, createElement, findElement } from "./dom.js";

const toggle = findElement("menu");
const searchInput = findElement("search");
const olderButton = findElement("older");
const SEARCH_DELAY_MS = 150;
let requestCount = 0;
let pageCount = 1;
let searchTimer;
let refreshAgain = () => {};

/** The entries of the first `pageCount` pages, and whether more follow. */
async function fetchEntries() {
  const entries = [];
  let query = `?${new URLSearchParams({ q: searchInput.value })}`;
  for (let index = 0; query && index < pageCount; index++) {
    const response = await sendRequest(`api/chat${query}`);
    entries.push(...(await response.json()));
    query = response.headers.get("link")?.match(/<(.*)>/)[1];
  }
  return { entries, hasMore: Boolean(query) };
}

/** List the user's chats, marking `currentId`. `onDelete` is given the entry to delete. */
export async function refreshChatList(currentId, onDelete) {
  const requestIndex = ++requestCount;
  refreshAgain = () => refreshChatList(currentId, onDelete);
  const { entries, hasMore } = await fetchEntries().catch(() => ({})); // Loading the chat reports errors.
  if (!entries || requestIndex !== requestCount) return;
  const list = findElement("chats");
  const focusedIndex = [...list.querySelectorAll("a, button"), olderButton].indexOf(document.activeElement);
  list.replaceChildren(...entries.map((entry) => {
    const link = Object.assign(createElement("a", "", entry.title), { href: `#${entry.id}`, title: entry.title });
    if (entry.id === currentId) Object.assign(link, { ariaCurrent: "page", onclick: closeDrawer });
    const deleteButton = createButton("delete", "×", () => onDelete(entry));
    deleteButton.ariaLabel = `Delete ${entry.title}`;
    return createElement("li", "", link, deleteButton);
  }));
  olderButton.hidden = !hasMore;
  findElement("no-match").hidden = entries.length > 0 || !searchInput.value;
  if (focusedIndex >= 0) (list.querySelectorAll("a, button")[focusedIndex] ?? findElement("new")).focus();
}

/** Remove the entries and the search, which belong to the previous user. */
export function resetChatList() {
  requestCount++;
  pageCount = 1;
  searchInput.value = "";
  findElement("chats").replaceChildren();
}

olderButton.onclick = () => {
  pageCount++;
  refreshAgain();
};
searchInput.oninput = () => {
  pageCount = 1;
  clearTimeout(searchTimer);
  searchTimer = setTimeout(() => refreshAgain(), SEARCH_DELAY_MS);
};

export const isDrawerOpen = () => toggle.ariaExpanded === "true";

function setDrawerOpen(isOpen) {
  document.body.toggleAttribute("data-ak-sidebar-open", isOpen);
  toggle.ariaExpanded = isOpen;
  findElement("chat").inert = isOpen;
  (isOpen ? findElement("new") : toggle).focus();
}

export function closeDrawer() {
  if (isDrawerOpen()) setDrawerOpen(false);
}

toggle.onclick = () => setDrawerOpen(true);
// The rest of the page is inert, so a click beside the drawer lands on the body.
document.body.onclick = ({ target }) => void (target === document.body && closeDrawer());
addEventListener("resize", () => toggle.checkVisibility() || closeDrawer());
