// CommonMark with tables, strikethrough, bare links and TeX, adjusted to what models write.

import { tex } from "@mdit/plugin-tex";
import MarkdownIt from "markdown-it";

// markdown-it drops what is nested deeper than this, so such a block is shown as its source.
const MAX_NESTING = 40;
// A longer paragraph stays plain text: each unclosed "\(" in it is scanned to its end.
const MAX_INLINE_LENGTH = 10_000;

const parser = new MarkdownIt({ html: false, linkify: true, maxNesting: MAX_NESTING })
  .use(tex, { delimiters: "all", render: () => "" })
  .disable("reference"); // Otherwise the citation "[1]: https://…" would be hidden.
parser.linkify.set({ fuzzyLink: false, fuzzyEmail: false }); // "main.py" is no address.
parser.validateLink = (url) => /^(https?:\/\/|mailto:)/i.test(url);

/** The tokens within a paragraph, heading or table cell. */
export function parseInline(text) {
  if (text.length > MAX_INLINE_LENGTH) return [{ type: "text", content: text }];
  const [{ children }] = parser.parseInline(text, {});
  restoreOperators(children);
  return children;
}

function tokenizeBlocks(lines) {
  const tokens = [];
  parser.block.parse(lines.join("\n"), parser, {}, tokens);
  return tokens;
}

/**
 * The top-level blocks of `text`. Blocks with the same `key` render alike. Their inline content
 * is left to `parseInline`, so that a streaming reply pays for it only in the block that changed.
 */
export function parseBlocks(text) {
  const lines = text.split(/\r\n?|\n/);
  let tokens = tokenizeBlocks(lines);
  if (escapePipesInTableCode(tokens, lines)) tokens = tokenizeBlocks(lines);

  const blocks = [];
  for (const token of tokens) {
    if (token.level === 0 && token.nesting >= 0) {
      const source = lines.slice(...token.map).join("\n");
      blocks.push({ key: `${token.type} ${token.content.length} ${source}`, source, tokens: [] });
    }
    blocks.at(-1).tokens.push(token);
  }
  for (const block of blocks) {
    if (block.tokens.some(({ level }) => level >= MAX_NESTING - 1)) {
      block.tokens = [{ type: "code_block", content: block.source, info: "" }];
    }
  }
  return blocks;
}

/**
 * Escape "|" inside the code spans of table rows, in `lines`, and return whether any changed.
 * Models write `int | None` unescaped, and GFM would split the cell and drop the row's last one.
 */
function escapePipesInTableCode(tokens, lines) {
  let changed = false;
  for (const { type, map } of tokens) {
    if (type !== "tr_open") continue;
    const row = lines[map[0]];
    lines[map[0]] = row.replace(/`[^`]*`/g, (code) => code.replace(/(?<!\\)\|/g, "\\|"));
    changed ||= lines[map[0]] !== row;
  }
  return changed;
}

/** Turn emphasis back into text where its markers are code: a*b + c*d, 2**3 + 4**2, __init__. */
function restoreOperators(tokens) {
  const openers = [];
  for (const [index, token] of tokens.entries()) {
    if (token.tag !== "em" && token.tag !== "strong") continue;
    if (token.nesting > 0) {
      openers.push(index);
      continue;
    }
    const start = openers.pop();
    const getText = (offset) => (tokens[start + offset]?.type === "text" ? tokens[start + offset].content : "");
    const isOperator = /[A-Za-z0-9)\]]/.test(getText(-1).slice(-1));
    const isDunder = token.markup === "__" && index === start + 2 && /^[a-z_]+$/.test(getText(1));
    if (!isOperator && !isDunder) continue;
    for (const marker of [tokens[start], token]) {
      Object.assign(marker, { type: "text", tag: "", nesting: 0, content: marker.markup });
    }
  }
}
