import { Handle, Position, type NodeProps } from "@xyflow/react";
import { Bot, Layers, SquareFunction, TriangleAlert, UserCheck } from "lucide-react";
import { memo } from "react";
import type { Step } from "../api/types";
import { lacksInstructions, useProblems } from "../editor/problems";
import { describeRepetition } from "../run/progress";
import { useProgress } from "../run/store";
import { duration, plural } from "../ui/format";
import { StatusBadge } from "../ui/StatusBadge";
import type { StepNode } from "./graph";

const ICONS = { agent: Bot, approval: UserCheck, function: SquareFunction };
const PREVIEW = 120;
const LIVE_PREVIEW = 56;

export function StepCard({ data }: NodeProps<StepNode>) {
  return <Card step={data} />;
}

// React Flow passes a node its position, so without this a drag would render the whole card.
const Card = memo(function Card({ step }: { step: Step }) {
  const problem = useProblems((problems) => problems.ofStep.get(step.id));
  const progress = useProgress(step);
  const isBlank = lacksInstructions(step);
  const Icon = ICONS[step.kind];
  const noPrompt = step.kind === "approval" ? "Is this ready?" : "No instructions yet";
  const live = progress?.status === "running" && tailOf(progress.streamed);
  return (
    <div
      className="step"
      data-kind={step.kind}
      data-status={progress?.status}
      data-invalid={!!problem}
    >
      <Handle type="target" position={Position.Left} />
      <div className="step-title">
        <span className="emblem">
          <Icon />
        </span>
        <strong className="clip">{step.name || step.id}</strong>
        {step.forEach && <Layers className="muted" aria-label="Runs for each item" />}
        {problem && <TriangleAlert className="danger-text" aria-label="Has a problem" />}
        {!problem && isBlank && (
          <TriangleAlert className="warning-text" aria-label="Has no instructions" />
        )}
      </div>
      <p
        className={problem ? "danger-text" : live ? "" : isBlank ? "warning-text" : "muted"}
        title={problem}
      >
        {problem || live || step.systemPrompt.trim().slice(0, PREVIEW) || noPrompt}
      </p>
      <div className="step-facts">
        {progress ? (
          <StatusBadge status={progress.status} denied={progress.denied} />
        ) : (
          <span className="clip">{summary(step)}</span>
        )}
        {progress && (
          <span className="clip">
            {describeRepetition(progress) ||
              (progress.durationMs ? duration(progress.durationMs) : "")}
          </span>
        )}
      </div>
      <Handle type="source" position={Position.Right} />
    </div>
  );
});

/** The newest words, without the half of one that a cut would leave. */
function tailOf(text: string): string {
  if (text.length <= LIVE_PREVIEW) return text;
  return `…${text.slice(-LIVE_PREVIEW).replace(/^\S{0,16}\s+/, "")}`;
}

function summary({ kind, model, tools, skills }: Step): string {
  if (kind !== "agent") return kind === "approval" ? "Waits for a person" : "Python function";
  const extras = [
    tools.length && plural(tools.length, "tool"),
    skills.length && plural(skills.length, "skill"),
  ];
  return [model ?? "Default model", ...extras].filter(Boolean).join(" · ");
}
