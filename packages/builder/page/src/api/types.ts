/** The parts of the API's bodies that the page uses. /openapi.json describes them in full. */

export type Position = { x: number; y: number };

/** A pipeline's node. React Flow has the name `Node`. */
export type Step = {
  id: string;
  name: string;
  kind: "agent" | "approval" | "function";
  systemPrompt: string;
  model?: string | null;
  tools: string[];
  skills: string[];
  retries?: number;
  retryDelay?: number;
  timeout?: number | null;
  forEach?: { source?: string | null; field?: string | null; maxItems?: number } | null;
};

export type Loop = { maxIterations: number; onLimit: "fail" | "continue" };

export type Condition = {
  op:
    | "contains"
    | "notContains"
    | "equals"
    | "notEquals"
    | "startsWith"
    | "greaterThan"
    | "lessThan"
    | "otherwise";
  value: string;
  field?: string | null;
};

export type Pipeline = {
  name: string;
  description: string;
  nodes: (Step & { position?: Position | null })[];
  edges: { source: string; target: string; condition?: Condition | null; loop?: Loop | null }[];
};

export type Saved = Pipeline & { id: string; revision: number };
export type Revision = { revision: number; name: string; nodeCount: number; updatedAt: string };
export type PipelineSummary = Revision & { id: string; description: string };
export type Page<T> = { items: T[]; total: number; nextCursor: number | null };
export type Problem = { code: string; message: string; nodes: string[]; edges: number[] };
export type Format = "yaml" | "json" | "python";

export type Template = {
  id: string;
  name: string;
  description: string;
  exampleInput: string;
  pipeline: Pipeline;
};

export type Offer = { name: string; description: string };
export type Catalog = { models: string[]; defaultModel: string; tools: Offer[]; skills: Offer[] };

export const STATUSES = [
  "pending",
  "running",
  "paused",
  "completed",
  "failed",
  "cancelled",
] as const;
export type Status = (typeof STATUSES)[number];
export const hasEnded = (status: Status) => ["completed", "failed", "cancelled"].includes(status);
export type AgentStatus = Status | "skipped" | "blocked";

export type Waiting = {
  id: string;
  reason: "approval" | "external" | "outcome unknown";
  text: string;
  tool: string | null;
  arguments: Record<string, unknown>;
  newTargets?: string[];
  untrustedSources?: string[];
};

export type Answer = {
  approve?: string[];
  deny?: Record<string, string>;
  results?: Record<string, string>;
};

export type AgentResult = {
  agentId: string;
  agentName: string;
  status: AgentStatus;
  output: string;
  error: string | null;
  inputTokens: number;
  outputTokens: number;
  costUsd: number | null;
  durationMs: number;
  attempts: number;
  iteration: number;
  completedItems: number;
  reused: boolean;
  denied: boolean;
  interruptedTools: string[];
  pending: Waiting[];
};

export type ExecutionSummary = {
  id: string;
  pipelineId: string;
  pipelineName: string;
  pipelineRevision: number;
  status: Status;
  inputPreview: string;
  totalInputTokens: number;
  totalOutputTokens: number;
  totalCostUsd: number | null;
  durationMs: number;
  startedAt: string;
  denied: boolean;
  error: string | null;
};

export type Execution = ExecutionSummary & {
  input: string;
  output: string | null;
  agents: AgentResult[];
  pipeline: Saved;
  lastEventId: number;
};

export type RepeatedEffect = { agentId: string; agentName: string; tools: string[] };
export type RerunPreview = { revision: number; effects: RepeatedEffect[] };

export type AgentEvent = { agentId: string } & (
  | { type: "agent_start"; attempt: number }
  | { type: "agent_iteration"; iteration: number }
  | { type: "agent_item"; completedItems: number }
  | { type: "agent_token"; token: string }
  | { type: "agent_tool"; callId: string; tool: string; arguments: Record<string, unknown> }
  | { type: "agent_tool_done"; callId: string; tool: string; isError: boolean; text: string }
  | { type: "agent_done" | "agent_error"; agentResult: AgentResult }
  | { type: "agent_skipped"; status: AgentStatus }
  | { type: "approval_requested"; pending: Waiting[] }
  | { type: "agent_reset" | "approval_decided" }
);

export type ExecutionEvent =
  | { type: "execution_start" | "execution_resumed" | "execution_paused" }
  | { type: "execution_done" | "execution_error"; result: Execution };

/** An event of the stream, with its number. */
export type RunEvent = (AgentEvent | ExecutionEvent) & { number: number };

export type Figures = {
  executions: number;
  completed: number;
  failed: number;
  denied: number;
  cancelled: number;
  successRate: number | null;
  inputTokens: number;
  outputTokens: number;
  costUsd: number | null;
  unpriced: number;
  p50DurationMs: number | null;
  p95DurationMs: number | null;
};

export type Metrics = Figures & { bucket: "hour" | "day"; series: (Figures & { start: string })[] };
