import { useEffect } from "react";

/** When the focused element is removed, focus its nearest ancestor that has `tabIndex={-1}`. */
export function useFocusRecovery(): void {
  useEffect(() => {
    let path: HTMLElement[] = [];
    const recordPath = (event: FocusEvent) => {
      path = event.composedPath().filter((target) => target instanceof HTMLElement);
    };
    const observer = new MutationObserver(() => {
      if (path[0]?.isConnected !== false || document.activeElement !== document.body) return;
      const container = path.find((each) => each.isConnected && each.matches("[tabindex='-1']"));
      container?.focus({ preventScroll: true });
    });
    addEventListener("focusin", recordPath);
    observer.observe(document.body, { childList: true, subtree: true });
    return () => {
      removeEventListener("focusin", recordPath);
      observer.disconnect();
    };
  }, []);
}
