import { X } from "lucide-react";
import { useEffect, useRef, type ReactNode } from "react";
import { Button } from "./Button";

type Props = { title: string; wide?: boolean; onClose(): void; children: ReactNode };

/** A modal dialog, open while it is rendered. The browser traps the focus and handles Escape. */
export function Dialog({ title, wide, onClose, children }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  useEffect(() => {
    const opener = document.activeElement as HTMLElement | null;
    dialog.current?.showModal();
    return () => opener?.focus(); // The browser does this on close(), but not on removal.
  }, []);
  return (
    <dialog ref={dialog} className={wide ? "wide" : ""} aria-label={title} onClose={onClose}>
      <header className="row spread">
        <h2>{title}</h2>
        <Button icon={X} label="Close" onClick={() => dialog.current?.close()} />
      </header>
      {children}
    </dialog>
  );
}
