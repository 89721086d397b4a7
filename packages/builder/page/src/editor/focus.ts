/** Moving the keyboard's focus between the canvas and the side panel. */

import { flushSync } from "react-dom";
import { useEditor } from "./store";

function afterShowing(panel: "configure" | "run", selector: string) {
  flushSync(() => useEditor.setState({ panel }));
  return document.querySelector<HTMLInputElement>(selector);
}

export const focusName = () => afterShowing("configure", "[name=step-name]")?.select();
export const focusNode = () =>
  document.querySelector<HTMLElement>(".react-flow__node.selected")?.focus();

export function focusInput(): void {
  const input = afterShowing("run", "[name=input]");
  input?.focus();
  input?.setSelectionRange(input.value.length, input.value.length);
}
