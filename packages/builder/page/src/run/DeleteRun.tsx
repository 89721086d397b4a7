import { api } from "../api/client";
import { hasEnded, type ExecutionSummary } from "../api/types";
import { DeleteButton } from "../ui/DeleteButton";

/** Shows nothing for a run that has not ended. */
export function DeleteRun({ run, onDeleted }: { run: ExecutionSummary; onDeleted(): void }) {
  if (!hasEnded(run.status)) return null;
  return (
    <DeleteButton
      what={`this run of ${run.pipelineName}`}
      warning="Its input and answers are deleted for good, and it no longer counts on the dashboard."
      onDelete={() => api.deleteExecution(run.id).then(onDeleted)}
    />
  );
}
