import { create } from "zustand";
import { call, createRequestId, get, getFileName, request, type Query } from "../api/http";
import { dismissError } from "../ui/Toast";
import type {
  Decision,
  Page,
  PendingCall,
  Run,
  RunSummary,
  Session,
  Step,
  UndoReport,
  WaitingRun,
} from "./types";

/** Counts this page's actions. Views reload when it changes. */
export const useActionCount = create(() => 0);

/** The ids of requests that got no reply. Sending one again must not repeat its action. */
const unansweredIds = new Map<string, string>();

async function postAction<Result>(path: string, runId: string, body = {}): Promise<Result> {
  const signature = JSON.stringify([path, runId, body]);
  const requestId = unansweredIds.get(signature) ?? createRequestId();
  unansweredIds.set(signature, requestId);
  try {
    const result = await call<Result>("POST", path, { runId, requestId, ...body });
    unansweredIds.delete(signature);
    dismissError();
    return result;
  } finally {
    useActionCount.setState((count) => count + 1);
  }
}

export const getRunUrl = (id: string) => `?${new URLSearchParams({ run: id })}`;

export const api = {
  getSession: () => get<Session>("/session"),
  listRuns: (query: Query) => get<Page<RunSummary>>("/runs", query),
  listInbox: (query: Query) => get<Page<WaitingRun>>("/inbox", query),
  getRun: (id: string, offset?: number) =>
    get<Run>("/run", { id, offset, first: offset === undefined }),
  getStep: (id: string, key: string) => get<Step>("/step", { id, key }),

  resumeRun: (runId: string, decisions: [PendingCall, Decision][] = []) =>
    postAction("/resume", runId, {
      decisions: decisions.map(([{ id, digest }, each]) => ({ callId: id, digest, ...each })),
    }),
  sendMessage: (runId: string, text: string) => postAction("/message", runId, { text }),
  sendSignal: (runId: string, name: string, value: string) =>
    postAction("/signal", runId, { name, value }),
  cancelRun: (runId: string) => postAction("/cancel", runId),
  forkRun: (runId: string, step: number, text: string) =>
    postAction<{ runId: string }>("/fork", runId, { step, text }),
  planUndo: (runId: string) => call<UndoReport>("POST", "/undo", { runId }),
  undoRun: (runId: string, plan: string) => postAction<UndoReport>("/undo", runId, { plan }),
  async exportRun(runId: string, importPath: string, name: string) {
    const response = await request("POST", "/export", { runId, importPath, name });
    return { name: getFileName(response) ?? "test.zip", content: await response.blob() };
  },
};
