import { useEffect } from "react";
import { reportError } from "../ui/Toast";
import { remove, select, selection } from "./edits";
import { focusName, focusNode } from "./focus";
import { save } from "./saving";
import { redo, undo, useEditor } from "./store";

const removeSelection = () => remove(...selection(useEditor.getState().graph));

function configure(node: HTMLElement) {
  select(node.dataset.id);
  focusName();
}

const OUTSIDE_FIELDS = ":not(input, textarea, select)";
const OUTSIDE_THE_PANEL = ":not(input, .panel, .panel *)";
const ON_THE_CANVAS = ":is(.canvas, .react-flow *):not(button, a)";

/** The keys, a selector for where the focus must be, and what then happens. */
const SHORTCUTS: [string, string, (focused: HTMLElement) => unknown][] = [
  ["mod+s", "*", () => save().catch(reportError)],
  ["mod+z", OUTSIDE_FIELDS, undo],
  ["mod+shift+z", OUTSIDE_FIELDS, redo],
  ["mod+y", OUTSIDE_FIELDS, redo],
  ["delete", ON_THE_CANVAS, removeSelection],
  ["backspace", ON_THE_CANVAS, removeSelection],
  ["enter", ".react-flow__node", configure],
  ["escape", ".panel, .panel *", focusNode],
  ["escape", OUTSIDE_THE_PANEL, () => select()],
];

function onKeyDown(event: KeyboardEvent): void {
  const focused = event.target as HTMLElement;
  // Autofill sends events that have no key.
  if (!event.key || event.isComposing || focused.closest("dialog")) return;
  const held = [(event.ctrlKey || event.metaKey) && "mod", event.shiftKey && "shift"];
  const pressed = [...held.filter(Boolean), event.key.toLowerCase()].join("+");
  const action = SHORTCUTS.find(([keys, where]) => keys === pressed && focused.matches(where))?.[2];
  if (!action) return;
  event.preventDefault();
  action(focused);
}

export function useShortcuts(): void {
  useEffect(() => {
    addEventListener("keydown", onKeyDown);
    return () => removeEventListener("keydown", onKeyDown);
  }, []);
}
