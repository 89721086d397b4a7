import { Trash2 } from "lucide-react";
import { useState } from "react";
import { Button } from "./Button";
import { Dialog } from "./Dialog";

type Props = { what: string; warning: string; onDelete(): Promise<unknown> };

/** A bin that asks first. `warning` says what deleting would do. */
export function DeleteButton({ what, warning, onDelete }: Props) {
  const [asking, setAsking] = useState(false);
  const close = () => setAsking(false);
  return (
    <>
      <Button icon={Trash2} label={`Delete ${what}`} onClick={() => setAsking(true)} />
      {asking && (
        <Dialog title={`Delete ${what}?`} onClose={close}>
          <p>{warning}</p>
          <div className="row end">
            <Button onClick={close}>Keep</Button>
            <Button look="danger" onClick={() => onDelete().finally(close)}>
              Delete
            </Button>
          </div>
        </Dialog>
      )}
    </>
  );
}
