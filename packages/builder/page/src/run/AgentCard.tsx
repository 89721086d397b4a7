import { Wrench } from "lucide-react";
import { memo, useEffect } from "react";
import type { Step } from "../api/types";
import { count, duration } from "../ui/format";
import { Markdown } from "../ui/Markdown";
import { StatusBadge } from "../ui/StatusBadge";
import { Approval } from "./Approval";
import { Arguments } from "./Arguments";
import { describeRepetition, type Progress, type ToolUse } from "./progress";
import { useRun } from "./store";

const cardId = (stepId: string) => `result-${stepId}`;
export const getCard = (stepId: string) => document.getElementById(cardId(stepId));

export function showCard(stepId: string): void {
  getCard(stepId)?.scrollIntoView({ block: "nearest" });
}

export const AgentCard = memo(function AgentCard({ runId, step }: { runId: string; step: Step }) {
  const progress = useRun((run) => run.agents.get(step.id));
  const needsAttention = progress?.status === "paused" || progress?.status === "failed";
  useEffect(() => {
    if (needsAttention) showCard(step.id);
  }, [needsAttention, step.id]);
  if (!progress) return null;
  const { status, output, streamed, error, tools, pending, interruptedTools } = progress;
  const text = status === "completed" ? output : streamed;
  return (
    <article
      id={cardId(step.id)}
      className="agent"
      aria-label={step.name}
      data-status={status}
      tabIndex={-1}
    >
      <header className="row">
        <strong className="clip grow">{step.name}</strong>
        <small>{facts(progress)}</small>
        <StatusBadge status={status} denied={progress.denied} />
      </header>
      {[...tools].map(([id, use]) => (
        <ToolLine key={id} use={use} />
      ))}
      {text && (
        <div className="transcript" tabIndex={0}>
          <Markdown text={text} />
        </div>
      )}
      {interruptedTools.length > 0 && (
        <p className="warning">
          {interruptedTools.join(", ")} had started, and may have taken effect. Check before you run
          this again.
        </p>
      )}
      {status === "failed" && <p className="error">{error}</p>}
      {pending.map((item) => (
        <Approval key={item.id} runId={runId} item={item} question={step.systemPrompt} />
      ))}
    </article>
  );
});

function facts(progress: Progress): string {
  const { reused, attempts, durationMs, inputTokens, outputTokens } = progress;
  if (reused) return "reused";
  const tokens = inputTokens + outputTokens;
  return [
    describeRepetition(progress),
    attempts > 1 && `attempt ${attempts}`,
    durationMs && duration(durationMs),
    tokens && `${count(tokens)} tokens`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function ToolLine({ use }: { use: ToolUse }) {
  return (
    <details className="tool">
      <summary className={use.isError ? "danger-text" : "muted"}>
        <Wrench /> {use.tool} {use.isError && "failed"}
      </summary>
      <Arguments values={use.arguments ?? {}} />
      {use.text && (
        <pre className="listing" tabIndex={0}>
          {use.text}
        </pre>
      )}
    </details>
  );
}
