import { History } from "lucide-react";
import { useMemo } from "react";
import { Link } from "wouter";
import { isSamePipeline } from "../canvas/comparison";
import { useRun } from "../run/store";
import { useEditor } from "./store";

/** Says so when the run that is shown executed something other than what is on the canvas. */
export function RevisionBanner() {
  const runId = useRun((run) => run.execution?.id);
  const executed = useRun((run) => run.execution?.pipeline);
  const json = useEditor((editor) => editor.json);
  const isSame = useMemo(
    () => !executed || isSamePipeline(executed, JSON.parse(json)),
    [executed, json],
  );
  if (isSame) return null;
  return (
    <p className="revision-banner floating" role="status">
      <History /> The canvas differs from revision {executed!.revision}, which this run used.{" "}
      <Link href={`/runs/${runId}`}>See it as it ran</Link>
    </p>
  );
}
