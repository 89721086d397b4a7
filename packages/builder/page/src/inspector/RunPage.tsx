import { CornerLeftUp } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { Button } from "../ui/Button";
import { Choice } from "../ui/Choice";
import { count, dollars, plural } from "../ui/format";
import { Failure, Loading } from "../ui/states";
import { StatusBadge } from "../ui/StatusBadge";
import { useQueryParameter } from "../ui/useQueryParameter";
import { getRunUrl } from "./api";
import { formatSeconds, getRunName } from "./format";
import { RunActions } from "./RunActions";
import { RunOverview } from "./RunOverview";
import { StepDetails } from "./StepDetails";
import { Timeline } from "./Timeline";
import { useRun } from "./useRun";

const PANES: [string, string][] = [
  ["timeline", "Timeline"],
  ["overview", "Overview"],
];

export function RunPage({ id }: { id: string }) {
  const { data: run, error, reload } = useRun(id);
  const [selectedKey, selectRow] = useQueryParameter("step");
  const [chosenPane, setPane] = useState<string>(); // A narrow screen shows one pane at a time.
  if (!run) return error ? <Failure error={error} retry={reload} /> : <Loading />;

  const selectedRow = run.rows.find((row) => row.key === selectedKey);
  const pane = chosenPane ?? (run.pending.length && !selectedRow ? "overview" : "timeline");
  function showPane(name: string) {
    setPane(name);
    selectRow("");
  }
  return (
    <>
      <title>{`${getRunName(run)} · AgentsKit`}</title>
      <div className="toolbar run-toolbar">
        <h1 className="clip">{getRunName(run)}</h1>
        <StatusBadge status={run.status} />
        {run.isUndone && <span className="tag">Undone</span>}
        <span className="grow muted">
          {[
            formatSeconds(run.duration),
            run.tokens > 0 && `${count(run.tokens)} tokens`,
            run.cost !== null && dollars(run.cost),
          ]
            .filter(Boolean)
            .join(" · ")}
        </span>
        {run.parentId !== null && (
          <Link className="button plain" href={getRunUrl(run.parentId)}>
            <CornerLeftUp /> Parent run
          </Link>
        )}
        <RunActions run={run} />
      </div>
      {error && (
        <p className="error banner" role="alert">
          This view is not current. {error.message}
        </p>
      )}
      <div className="pane-choice">
        <Choice label="View" options={PANES} value={pane} onChange={showPane} />
      </div>
      <div className="run-workspace" data-pane={selectedRow ? "step" : pane}>
        <Timeline
          run={run}
          selectedKey={selectedKey}
          onSelect={(key) => {
            setPane("timeline");
            selectRow(key);
          }}
        />
        <aside
          className="panel"
          aria-label={selectedRow ? "Step" : "Overview"}
          tabIndex={-1}
          onKeyDown={({ key }) =>
            key === "Escape" && !document.querySelector("dialog") && selectRow("")
          }
        >
          {selectedRow && run.pending.length > 0 && (
            <div className="warning row spread">
              This run waits for {plural(run.pending.length, "decision")}.
              <Button onClick={() => showPane("overview")}>Review</Button>
            </div>
          )}
          {selectedRow ? (
            <StepDetails
              key={selectedKey}
              run={run}
              row={selectedRow}
              onClose={() => selectRow("")}
            />
          ) : (
            <RunOverview run={run} />
          )}
        </aside>
      </div>
    </>
  );
}
