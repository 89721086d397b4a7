import "./run.css";

import { Square } from "lucide-react";
import { api } from "../api/client";
import { hasEnded, type Execution } from "../api/types";
import { Button } from "../ui/Button";
import { count, dollars, duration } from "../ui/format";
import { StatusBadge } from "../ui/StatusBadge";
import { AgentCard } from "./AgentCard";
import { Output } from "./Output";
import { RerunButton, type StartRerun } from "./RerunButton";
import { useRun } from "./store";
import { useAutoScroll } from "./useAutoScroll";

type Props = {
  /** What the user has typed for the next run, which may differ from this run's input. */
  nextInput?: string;
  onRerun(start: StartRerun): Promise<void>;
};

export function RunDetails({ nextInput, onRerun }: Props) {
  const execution = useRun((run) => run.execution);
  const connected = useRun((run) => run.connected);
  const aNodeFailed = useRun((run) =>
    [...run.agents.values()].some(({ status }) => status === "failed"),
  );
  useAutoScroll(execution?.id);
  if (!execution) return null;
  const { id, status, input, output, error, pipelineRevision } = execution;
  const ended = hasEnded(status);
  return (
    <section className="run stack" aria-label="Run" tabIndex={-1}>
      <header className="row">
        <span role="status">
          <StatusBadge status={status} denied={execution.denied} />
        </span>
        <small className="grow">{ended ? totals(execution) : <Tally />}</small>
        {ended ? (
          <RerunButton key={id} runId={id} onRerun={onRerun} />
        ) : (
          <Button icon={Square} onClick={() => api.cancel(id)}>
            Cancel
          </Button>
        )}
      </header>
      {!connected && !ended && (
        <p className="error" role="alert">
          The connection to the server is lost. Reconnecting…
        </p>
      )}
      {status === "failed" && !aNodeFailed && <p className="error">{error}</p>}
      <section className="run-input" aria-label="Input of this run">
        <h2>Input of this run, on revision {pipelineRevision}</h2>
        <p className="text boxed" tabIndex={0}>
          {input || "(empty)"}
        </p>
        {nextInput !== undefined && nextInput !== input && (
          <small className="warning-text">
            Re-run uses this input. To use the one above, press Start.
          </small>
        )}
      </section>
      {status === "completed" && <Output text={output ?? ""} />}
      {execution.pipeline.nodes.map((step) => (
        <AgentCard key={`${id} ${step.id}`} runId={id} step={step} />
      ))}
    </section>
  );
}

function totals({ durationMs, totalInputTokens, totalOutputTokens, totalCostUsd }: Execution) {
  const tokens = `${count(totalInputTokens + totalOutputTokens)} tokens`;
  return [duration(durationMs), tokens, totalCostUsd !== null && dollars(totalCostUsd)]
    .filter(Boolean)
    .join(" · ");
}

function Tally() {
  return useRun(({ agents }) => {
    const left = [...agents.values()].filter(({ status }) =>
      ["pending", "running", "paused"].includes(status),
    );
    return `${agents.size - left.length} of ${agents.size} nodes done`;
  });
}
