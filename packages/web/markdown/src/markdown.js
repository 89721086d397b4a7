// The Markdown renderer of every page. It creates DOM nodes from markdown-it's tokens and never
// parses HTML, so it needs no sanitizer and works under Trusted Types.

import "katex/dist/katex.min.css";
import "./markdown.css";

import { createNodes } from "./nodes.js";
import { parseBlocks } from "./parser.js";

const stylesheet = Object.assign(document.createElement("link"), {
  rel: "stylesheet",
  href: import.meta.resolve("./markdown.css"),
});
// Importers wait for the styles, so that nothing is laid out twice.
await new Promise((resolve) => {
  stylesheet.onload = stylesheet.onerror = resolve;
  document.head.prepend(stylesheet);
});

const blockKeys = new WeakMap();

/** Render `text` into `parent`. Unchanged blocks keep their nodes, and so the user's selection. */
export function renderMarkdown(parent, text) {
  parent.dataset.akMarkdown = "";
  let current = parent.firstChild;
  for (const { key, tokens } of parseBlocks(text)) {
    if (current && blockKeys.get(current) === key) {
      current = current.nextSibling;
      continue;
    }
    const node = createNodes(tokens).firstChild;
    blockKeys.set(node, key);
    const replaced = current;
    current = current?.nextSibling;
    if (replaced) replaced.replaceWith(node);
    else parent.append(node);
  }
  while (current?.nextSibling) current.nextSibling.remove();
  current?.remove();
}
