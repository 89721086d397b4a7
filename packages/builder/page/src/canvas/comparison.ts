/** Whether two definitions run alike. Names and positions do not count, nor do omitted defaults. */

import type { Pipeline, Step } from "../api/types";

function serializeStep(step: Step): string {
  const { id, kind, systemPrompt, model, tools, skills, retries, retryDelay, timeout } = step;
  const attempts = [retries ?? 0, retryDelay ?? 1, timeout ?? null];
  const { forEach } = step;
  const list = forEach && [forEach.source, forEach.field, forEach.maxItems ?? 100];
  return JSON.stringify([id, kind, systemPrompt, model ?? null, tools, skills, attempts, list]);
}

function serializePipeline({ nodes, edges }: Pipeline): string {
  const links = edges.map(({ source, target, condition, loop }) =>
    JSON.stringify([
      source,
      target,
      condition?.op,
      condition?.value,
      condition?.field,
      loop?.maxIterations,
      loop?.onLimit,
    ]),
  );
  return [...nodes.map(serializeStep), ...links].join();
}

export const isSameStep = (first: Step, second: Step) =>
  serializeStep(first) === serializeStep(second);

export const isSamePipeline = (first: Pipeline, second: Pipeline) =>
  serializePipeline(first) === serializePipeline(second);
