import { FlaskConical, GitFork, Play, Radio, Square, Undo2 } from "lucide-react";
import { useState } from "react";
import { Button } from "../ui/Button";
import { api } from "./api";
import { CancelDialog, ExportDialog, ForkDialog, SignalDialog } from "./dialogs";
import type { Run } from "./types";
import { UndoDialog } from "./UndoDialog";

const DIALOGS = [
  { action: "signal", name: "Signal", icon: Radio, Dialog: SignalDialog },
  { action: "fork", name: "Fork", icon: GitFork, Dialog: ForkDialog },
  { action: "export", name: "Export", icon: FlaskConical, Dialog: ExportDialog },
  { action: "undo", name: "Undo", icon: Undo2, Dialog: UndoDialog },
  { action: "cancel", name: "Cancel", icon: Square, Dialog: CancelDialog },
] as const;

/** The actions that the server offers for this run and user. */
export function RunActions({ run }: { run: Run }) {
  const [opened, setOpened] = useState<(typeof DIALOGS)[number]>();
  return (
    <div className="row wrap actions" tabIndex={-1}>
      {DIALOGS.filter(({ action }) => run.actions.includes(action)).map((dialog) => (
        <Button key={dialog.action} icon={dialog.icon} onClick={() => setOpened(dialog)}>
          {dialog.name}
        </Button>
      ))}
      {run.actions.includes("resume") && (
        <Button icon={Play} look="primary" onClick={() => api.resumeRun(run.id)}>
          Resume
        </Button>
      )}
      {opened && <opened.Dialog run={run} onClose={() => setOpened(undefined)} />}
    </div>
  );
}
