import type { LucideIcon } from "lucide-react";
import { useState, type ComponentProps, type MouseEvent } from "react";
import { reportError } from "./Toast";

type Props = Omit<ComponentProps<"button">, "onClick"> & {
  icon?: LucideIcon;
  /** The name of a button that shows only its icon. */
  label?: string;
  look?: "plain" | "primary" | "quiet" | "danger";
  /** Whether each click of a double click counts, as for Undo. */
  repeatable?: boolean;
  onClick?: () => unknown;
};

/** While an async `onClick` runs, further clicks are ignored. If it fails, the user is told. */
export function Button({ icon: Icon, label, look, repeatable, onClick, children, ...rest }: Props) {
  const [busy, setBusy] = useState(false);

  function handleClick({ detail }: MouseEvent) {
    // The second click may land on the button that replaced this one, such as Re-run after Cancel.
    if (detail > 1 && !repeatable) return;
    const work = busy || rest["aria-disabled"] ? undefined : onClick?.();
    if (!(work instanceof Promise)) return;
    setBusy(true);
    work.catch(reportError).finally(() => setBusy(false));
  }

  return (
    <button
      type="button"
      className={`button ${look ?? (label ? "quiet" : "plain")}`}
      aria-label={label}
      title={label}
      aria-busy={busy}
      onClick={handleClick}
      {...rest}
    >
      {Icon && <Icon />}
      {children}
    </button>
  );
}
