/** The inspector's responses. Times are Unix times, and durations are in seconds. */

import type { BadgeStatus } from "../ui/StatusBadge";

export const STATUSES = [
  "queued",
  "running",
  "paused",
  "crashed",
  "completed",
  "failed",
  "cancelled",
] as const;

export type Session = { userId: string | null; names: string[] };
export type Page<Item> = { items: Item[]; nextCursor: string | null };

export type RunSummary = {
  id: string;
  name: string;
  kind: string;
  status: (typeof STATUSES)[number];
  session: string | null;
  parentId: string | null;
  metadata: Record<string, string>;
  createdAt: number | null;
  updatedAt: number;
  wakeAt: number | null;
  duration: number;
  tokens: number;
  cost: number | null;
  /** These two are absent from a list until the server has read the run's records. */
  task?: string;
  pendingCount?: number;
};

/** `text` is the value itself if `isText`, and otherwise its JSON. */
export type Argument = { name: string; text: string; isText: boolean };

export type PendingCall = {
  id: string;
  /** Empty for a pipeline's node. */
  name: string;
  reason: "approval" | "external" | "outcome unknown";
  arguments: Argument[];
  /** What a pipeline's approval node would pass on. */
  text: string;
  digest: string;
  error: string;
  newTargets: string[];
  untrustedSources: string[];
};

export type Action =
  "decide" | "edit" | "resume" | "message" | "signal" | "cancel" | "fork" | "undo" | "export";

export type WaitingRun = RunSummary & { pending: PendingCall[]; actions: Action[] };

export type Row = {
  /** Its index in its run, after those of its ancestors: "3.0" is the first row under "3". */
  key: string;
  kind:
    | "input"
    | "model"
    | "tool"
    | "step"
    | "child"
    | "approval"
    | "wait"
    | "retrieval"
    | "handoff"
    | "undo"
    | "note";
  name: string;
  status: BadgeStatus;
  summary: string;
  start?: number;
  end?: number;
  step?: number;
  childId?: string;
  agent?: string;
  tokens?: number;
  cost?: number;
  untrusted?: "source" | "derived";
};

export type Run = WaitingRun & {
  output: string;
  error: string | null;
  forkOf: string | null;
  isUndone: boolean;
  hasRuntime: boolean;
  importPath: string;
  now: number;
  /** `rows` starts at this index. The first `finalCount` rows of the run never change. */
  offset: number;
  finalCount: number;
  rows: Row[];
};

export type Block = { title?: string } & (
  | { type: "text" | "markdown"; text: string; omittedLength: number }
  | { type: "arguments"; arguments: Argument[] }
  | { type: "image"; url: string }
  | { type: "time"; time: number }
);

export type Section = { label: string; blocks: Block[] };

export type Step = {
  callId: string;
  usage: Record<`${"input" | "output" | "cached" | "reasoning"}_tokens`, number> | null;
  untrustedSources: string[];
  inputs: Section[];
  outputs: Section[];
};

export type Decision = { kind: "approve" | "deny" | "result" | "error"; value?: string };

export type UndoEntry = {
  id: string;
  name: string;
  arguments: Argument[];
  status: "undone" | "planned" | "no undo" | "failed" | "unknown";
  detail: string;
};

export type UndoReport = { entries: UndoEntry[]; digest: string };
