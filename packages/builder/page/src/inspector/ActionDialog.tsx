import { useState, type ReactNode } from "react";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";

type Props = {
  title: string;
  confirmText: string;
  isDestructive?: boolean;
  isDisabled?: boolean;
  /** The caller replaces the dialog after the action, so it is not closed. */
  staysOpen?: boolean;
  onConfirm(): Promise<unknown>;
  onClose(): void;
  children: ReactNode;
};

/** A dialog with one action. Its error is shown in place, as a toast would be behind the dialog. */
export function ActionDialog(props: Props) {
  const [error, setError] = useState<Error>();
  return (
    <Dialog title={props.title} onClose={props.onClose}>
      {props.children}
      {error && (
        <p className="error" role="alert">
          {error.message}
        </p>
      )}
      <div className="row end">
        <Button onClick={props.onClose}>Back</Button>
        <Button
          look={props.isDestructive ? "danger" : "primary"}
          disabled={props.isDisabled}
          onClick={() => props.onConfirm().then(props.staysOpen ? null : props.onClose, setError)}
        >
          {props.confirmText}
        </Button>
      </div>
    </Dialog>
  );
}
