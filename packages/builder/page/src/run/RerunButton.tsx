import { RotateCw } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import type { Execution, RepeatedEffect } from "../api/types";
import { Button } from "../ui/Button";
import { Dialog } from "../ui/Dialog";

/** Re-runs at `revision`, or else at the current one. There is no result if the user declines. */
export type StartRerun = (revision?: number) => Promise<Execution | undefined>;

type Props = { runId: string; onRerun(start: StartRerun): Promise<void> };
type Confirmation = { effects: RepeatedEffect[]; resolve(isConfirmed: boolean): void };

/** Asks first if the re-run may repeat an effect. */
export function RerunButton({ runId, onRerun }: Props) {
  const [confirmation, setConfirmation] = useState<Confirmation>();

  const confirmEffects = (effects: RepeatedEffect[]) =>
    new Promise<boolean>((resolve) => setConfirmation({ effects, resolve })).finally(() =>
      setConfirmation(undefined),
    );

  const startRerun: StartRerun = async (revision) => {
    const preview = await api.previewRerun(runId);
    revision ??= preview.revision;
    // The server refuses any other revision, so a confirmation never covers unseen changes.
    const mayRepeat = revision === preview.revision && preview.effects.length > 0;
    if (mayRepeat && !(await confirmEffects(preview.effects))) return undefined;
    return api.rerun(runId, revision);
  };

  return (
    <>
      <Button
        icon={RotateCw}
        title="Run only what failed or has changed, on this run's input"
        onClick={() => onRerun(startRerun)}
      >
        Re-run
      </Button>
      {confirmation && (
        <Dialog title="Repeat these effects?" onClose={() => confirmation.resolve(false)}>
          <p>These nodes may start from the beginning, and call their tools again.</p>
          <ul>
            {confirmation.effects.map(({ agentId, agentName, tools }) => (
              <li key={agentId}>
                <strong>{agentName}</strong> has already called <code>{tools.join(", ")}</code>
              </li>
            ))}
          </ul>
          <div className="row end">
            <Button onClick={() => confirmation.resolve(false)}>Do not re-run</Button>
            <Button look="danger" onClick={() => confirmation.resolve(true)}>
              Re-run anyway
            </Button>
          </div>
        </Dialog>
      )}
    </>
  );
}
