import { useState, type ComponentProps } from "react";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";
import { isChanged, useEditor } from "./store";

type Props = Omit<ComponentProps<typeof Button>, "onClick"> & { onReplace(): Promise<void> };

/** A button that replaces the canvas. With unsaved changes, it asks for confirmation first. */
export function ReplaceButton({ onReplace, ...rest }: Props) {
  const [isConfirming, setConfirming] = useState(false);
  const close = () => setConfirming(false);
  return (
    <>
      <Button
        {...rest}
        onClick={() => (isChanged(useEditor.getState()) ? setConfirming(true) : onReplace())}
      />
      {isConfirming && (
        <Dialog title="Replace your unsaved changes?" onClose={close}>
          <p>Undo brings them back, but only until you leave or reload this page.</p>
          <div className="row end">
            <Button onClick={close}>Keep mine</Button>
            <Button look="danger" onClick={() => onReplace().finally(close)}>
              Replace
            </Button>
          </div>
        </Dialog>
      )}
    </>
  );
}
