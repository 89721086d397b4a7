import { call, get, getFileName, request, type Query } from "./http";
import type {
  Answer,
  Catalog,
  Execution,
  ExecutionSummary,
  Format,
  Metrics,
  Page,
  Pipeline,
  PipelineSummary,
  Problem,
  RerunPreview,
  Revision,
  Saved,
  Template,
} from "./types";

const pipelineAt = (id: string) => `/pipelines/${encodeURIComponent(id)}`;
export const executionAt = (id: string) => `/executions/${encodeURIComponent(id)}`;

export const api = {
  catalog: () => get<Catalog>("/catalog"),
  templates: () => get<Template[]>("/templates"),
  validate: (draft: Pipeline) => call<{ problems: Problem[] }>("POST", "/validate", draft),
  import: (content: string) =>
    call<{ pipeline: Pipeline; problems: Problem[] }>("POST", "/import", { content }),
  async export(draft: Pipeline, format: Format) {
    const response = await request("POST", `/export?format=${format}`, draft);
    const name = getFileName(response) ?? "pipeline";
    return { name, text: await response.text() };
  },

  pipelines: (query: Query) => get<Page<PipelineSummary>>("/pipelines", query),
  pipeline: (id: string) => get<Saved>(pipelineAt(id)),
  create: async (draft: Pipeline, idempotencyKey: string): Promise<Saved> =>
    (await request("POST", "/pipelines", draft, { "Idempotency-Key": idempotencyKey })).json(),
  update: (id: string, draft: Pipeline, revision: number) =>
    call<Saved>("PUT", pipelineAt(id), { ...draft, revision }),
  delete: (id: string, revision: number) =>
    request("DELETE", `${pipelineAt(id)}?revision=${revision}`),
  revisions: (id: string, query: Query) =>
    get<Page<Revision>>(`${pipelineAt(id)}/revisions`, query),
  revision: (id: string, number: number) => get<Saved>(`${pipelineAt(id)}/revisions/${number}`),

  executions: (query: Query) => get<Page<ExecutionSummary>>("/executions", query),
  execution: (id: string) => get<Execution>(executionAt(id)),
  metrics: (query: Query) => get<Metrics>("/executions/metrics", query),
  start: (pipelineId: string, input: string, revision: number) =>
    call<Execution>("POST", "/executions", { pipelineId, input, revision }),
  answer: (id: string, answer: Answer) => call("POST", `${executionAt(id)}/approve`, answer),
  cancel: (id: string) => call("POST", `${executionAt(id)}/cancel`),
  deleteExecution: (id: string) => request("DELETE", executionAt(id)),
  previewRerun: (id: string) => get<RerunPreview>(`${executionAt(id)}/rerun`),
  rerun: (id: string, revision: number) =>
    call<Execution>("POST", `${executionAt(id)}/rerun`, { revision }),
};
