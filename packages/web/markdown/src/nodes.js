// Converts markdown-it's tokens to DOM nodes. Strings only ever become text nodes.

import katex from "katex";
import { common, createLowlight } from "lowlight";

import { parseInline } from "./parser.js";

// Longer sources stay plain, since a block is rendered again for each chunk while it streams.
const MAX_HIGHLIGHT_LENGTH = 20_000;
const MAX_TEX_LENGTH = 5_000;
const COPIED_LABEL_MS = 1500;

const highlighter = createLowlight(common);

function createElement(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

/** A fragment with the nodes of `tokens`. */
export function createNodes(tokens) {
  const stack = [document.createDocumentFragment()];
  for (const token of tokens) {
    if (token.nesting > 0) stack.push(stack.at(-1).appendChild(createContainer(token)));
    else if (token.nesting < 0) stack.pop();
    else stack.at(-1).append(createLeaf(token));
  }
  for (const paragraph of stack[0].querySelectorAll("li > p:first-child")) markTask(paragraph);
  for (const table of stack[0].querySelectorAll("table")) wrapTable(table);
  return stack[0];
}

function createContainer(token) {
  if (token.tag === "a") return createLink(token.attrGet("href"));
  // The page has the only h1.
  if (token.type === "heading_open") return createElement(`h${Math.min(Number(token.tag[1]) + 1, 6)}`);
  const node = createElement(token.tag);
  if (token.tag === "ol") node.start = token.attrGet("start") ?? 1;
  const alignment = token.attrGet("style")?.split(":")[1];
  if (alignment) node.style.textAlign = alignment;
  return node;
}

function createLeaf(token) {
  switch (token.type) {
    case "inline":
      return createNodes(parseInline(token.content));
    case "softbreak":
    case "hardbreak":
      return "\n";
    case "hr":
      return createElement("hr");
    case "code_inline":
      return createElement("code", {}, token.content);
    case "image": // Loading it would send whatever the model put in the URL to another site.
      return createLink(token.attrGet("src"), `Image: ${token.content || token.attrGet("src")}`);
    case "math_inline":
    case "math_block":
      return createMath(token.content, token.type === "math_block");
    case "fence":
    case "code_block": {
      const [language] = token.info.trim().split(/\s/);
      const source = token.content.replace(/\n$/, "");
      return language === "math" ? createMath(source, true) : createCodeBlock(source, language);
    }
    default:
      return token.content;
  }
}

function createLink(href, ...children) {
  if (!href) return createElement("span", {}, ...children);
  return createElement("a", { href, title: href, target: "_blank", rel: "noopener noreferrer" }, ...children);
}

/** A wide table scrolls in a container, so that its columns are not squeezed. */
function wrapTable(table) {
  const container = createElement("div", { tabIndex: 0 });
  container.dataset.akTable = "";
  table.replaceWith(container);
  container.append(table);
}

function markTask({ firstChild }) {
  if (!(firstChild instanceof Text)) return;
  firstChild.data = firstChild.data.replace(/^\[([ xX])\] /, (_, mark) => (mark === " " ? "☐ " : "☑ "));
}

function createMath(source, displayMode) {
  const node = createElement(displayMode ? "div" : "span");
  node.dataset.akMath = displayMode ? "block" : "inline";
  if (displayMode) node.tabIndex = 0;
  try {
    if (source.length > MAX_TEX_LENGTH) throw new RangeError("The formula is too long to typeset.");
    katex.render(source, node, { displayMode, strict: false, trust: false, maxSize: 20 });
  } catch (error) {
    node.replaceChildren(createElement("code", { title: error.message }, source));
  }
  return node;
}

function createCodeBlock(source, language) {
  const isHighlighted = source.length <= MAX_HIGHLIGHT_LENGTH && highlighter.registered(language);
  const content = isHighlighted ? convertSyntaxTree(highlighter.highlight(language, source)) : source;
  const caption = createElement("figcaption", {}, createElement("span", {}, language));
  // Browsers offer the clipboard only on HTTPS and localhost.
  if (navigator.clipboard) caption.append(createCopyButton(source));
  const listing = createElement("pre", { tabIndex: 0 }, createElement("code", {}, content));
  const figure = createElement("figure", {}, caption, listing);
  figure.dataset.akCode = "";
  return figure;
}

function convertSyntaxTree({ type, value, properties, children }) {
  if (type === "text") return value;
  return createElement("span", { className: properties?.className.join(" ") ?? "" }, ...children.map(convertSyntaxTree));
}

function createCopyButton(text) {
  const button = createElement("button", { type: "button" }, "Copy");
  button.dataset.akCopy = "";
  button.onclick = async () => {
    await navigator.clipboard.writeText(text);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), COPIED_LABEL_MS);
  };
  return button;
}
