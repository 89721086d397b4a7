// DOM helpers. Strings only ever become text.

export const findElement = (name) => document.querySelector(`[data-ak-${name}]`);

/** An element. `name` marks it as data-ak-<name>; children that are falsy are left out. */
export function createElement(tag, name, ...children) {
  const node = document.createElement(tag);
  if (name) node.setAttribute(`data-ak-${name}`, "");
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

export function createButton(name, label, onclick) {
  return Object.assign(createElement("button", name, label), { type: "button", onclick });
}

/** A button that copies `text()`. Browsers offer the clipboard only on HTTPS and localhost. */
export function createCopyButton(text) {
  if (!navigator.clipboard) return null;
  return createButton("copy", "Copy", async ({ target }) => {
    await navigator.clipboard.writeText(text());
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  });
}

const drawnFrom = new WeakMap();

/** Give `parent` a child for each item, drawing again only those whose `key` has changed. */
export function reconcileChildren(parent, items, key, draw) {
  let old = parent.firstChild;
  for (const item of items) {
    const next = old?.nextSibling;
    const value = key(item);
    if (!old || drawnFrom.get(old) !== value) {
      const node = draw(item, old);
      drawnFrom.set(node, value);
      if (!old) parent.append(node);
      else if (node !== old) old.replaceWith(node);
    }
    old = next;
  }
  while (parent.childNodes.length > items.length) parent.lastChild.remove();
}
