import "@fontsource-variable/inter/wght.css";
import "./theme.css";
import "./ui.css";

import { StrictMode, type ReactNode } from "react";
import { flushSync } from "react-dom";
import { createRoot } from "react-dom/client";

export function mountApp(app: ReactNode): void {
  const root = createRoot(document.getElementById("root")!);
  // A synchronous render runs its effects, and so sends their requests, before the first layout.
  flushSync(() => root.render(<StrictMode>{app}</StrictMode>));
}
