import { useEffect } from "react";
import { useSearchParams } from "wouter";
import { navigate } from "wouter/use-browser-location";
import { api } from "../api/client";
import { useLoad } from "../api/useLoad";
import { useWatch } from "../run/store";
import { Choice } from "../ui/Choice";
import { Loaded } from "../ui/states";
import { reportError } from "../ui/Toast";
import { isUnsaved } from "./drafts";
import { Inspector } from "./Inspector";
import { RunPanel } from "./RunPanel";
import { endGesture, useEditor } from "./store";

const PANELS: ["configure" | "run", string][] = [
  ["configure", "Configure"],
  ["run", "Run"],
];

export function SidePanel() {
  const panel = useEditor((editor) => editor.panel);
  const catalog = useLoad(api.catalog, []);
  const runId = useSearchParams()[0].get("run"); // In the address, so that a reload keeps it.
  const run = useWatch(runId);
  useUnfinishedRun(runId);
  useEffect(() => {
    if (runId) useEditor.setState({ panel: "run" });
  }, [runId]);
  return (
    <aside className="panel" tabIndex={-1} onBlur={endGesture}>
      <Choice
        label="Panel"
        options={PANELS}
        value={panel}
        onChange={(panel) => useEditor.setState({ panel })}
      />
      {panel === "run" ? (
        <RunPanel run={runId ? run : undefined} />
      ) : (
        <Loaded from={catalog}>{(catalog) => <Inspector catalog={catalog} />}</Loaded>
      )}
    </aside>
  );
}

/** When a pipeline is opened with no run in the address, show its newest unfinished one. */
function useUnfinishedRun(runId: string | null): void {
  useEffect(() => {
    const pipelineId = useEditor.getState().id;
    if (runId || isUnsaved(pipelineId)) return;
    let isCurrent = true;
    const requests = ["pending", "running", "paused"].map((status) =>
      api.executions({ pipelineId, status, limit: 1 }),
    );
    Promise.all(requests).then((pages) => {
      const runs = pages.flatMap(({ items }) => items);
      const [newest] = runs.toSorted((a, b) => Date.parse(b.startedAt) - Date.parse(a.startedAt));
      if (newest && isCurrent)
        navigate(`/pipelines/${pipelineId}?run=${newest.id}`, { replace: true });
    }, reportError);
    return () => void (isCurrent = false);
  }, [runId]);
}
