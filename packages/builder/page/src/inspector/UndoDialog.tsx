import { useState } from "react";
import { useLoad } from "../api/useLoad";
import { Arguments, escapeInvisible } from "../run/Arguments";
import { Dialog } from "../ui/Dialog";
import { Loaded } from "../ui/states";
import { ActionDialog } from "./ActionDialog";
import { api } from "./api";
import type { DialogProps } from "./dialogs";
import { getArgumentTexts } from "./format";
import type { UndoEntry, UndoReport } from "./types";

const LOOKS = {
  planned: ["running", "Will be reversed"],
  undone: ["completed", "Reversed"],
  "no undo": ["skipped", "Has no undo"],
  failed: ["failed", "Failed"],
  unknown: ["unknown", "Outcome unknown"],
};

/** Shows the plan, carries out exactly that plan once it is confirmed, and shows the report. */
export function UndoDialog({ run, onClose }: DialogProps) {
  const [report, setReport] = useState<UndoReport>();
  const plan = useLoad(() => api.planUndo(run.id), []);
  if (report) {
    return (
      <Dialog key="report" title="Undo report" onClose={onClose}>
        <Entries entries={report.entries} />
      </Dialog>
    );
  }
  async function undoRun() {
    try {
      setReport(await api.undoRun(run.id, plan.data!.digest));
    } catch (error) {
      plan.reload();
      throw error;
    }
  }
  return (
    <ActionDialog
      title="Undo this run?"
      confirmText="Undo the run"
      isDestructive
      isDisabled={!plan.data?.entries.some(({ status }) => status === "planned")}
      staysOpen
      onConfirm={undoRun}
      onClose={onClose}
    >
      <p>Effects are reversed newest first. The run can never be resumed afterwards.</p>
      <Loaded from={plan}>{({ entries }) => <Entries entries={entries} />}</Loaded>
    </ActionDialog>
  );
}

function Entries({ entries }: { entries: UndoEntry[] }) {
  if (!entries.length) return <p className="muted">The run has no effects.</p>;
  return (
    <ol className="undo-entries stack">
      {entries.map(({ id, name, arguments: items, status, detail }) => (
        <li key={id}>
          <details className="section">
            <summary>
              {escapeInvisible(name)}
              <span className="badge" data-status={LOOKS[status][0]}>
                {LOOKS[status][1]}
              </span>
            </summary>
            <Arguments values={getArgumentTexts(items)} />
          </details>
          {detail && <small>{detail}</small>}
        </li>
      ))}
    </ol>
  );
}
