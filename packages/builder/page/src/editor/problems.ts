/** What is wrong with the draft. The server decides, so the rules are written only there. */

import { useEffect } from "react";
import { create } from "zustand";
import { api } from "../api/client";
import type { ApiError } from "../api/http";
import type { Problem, Step } from "../api/types";
import { useEditor } from "./store";

const PAUSE_MS = 250;

type Problems = {
  /** `key` is that of the edge or node to select. */
  all: { message: string; key?: string }[];
  /** Messages by a step's id, and by an edge's key. */
  ofStep: Map<string, string>;
  ofEdge: Map<string, string>;
};

const none = (): Problems => ({ all: [], ofStep: new Map(), ofEdge: new Map() });

export const useProblems = create(none);

/** A warning only: such a pipeline can be saved and run. A skill brings its own instructions. */
export const lacksInstructions = ({ kind, systemPrompt, skills }: Step) =>
  kind === "agent" && !systemPrompt.trim() && skills.length === 0;

/** Check the draft whenever editing pauses. */
export function useValidation(): void {
  const json = useEditor((editor) => editor.json);
  useEffect(() => {
    let current = true;
    const timer = setTimeout(async () => {
      const { problems } = await api.validate(JSON.parse(json)).catch((error: ApiError) => error);
      if (current) useProblems.setState(located(problems ?? []));
    }, PAUSE_MS);
    return () => {
      current = false;
      clearTimeout(timer);
    };
  }, [json]);
  useEffect(() => () => useProblems.setState(none()), []);
}

function located(problems: Problem[]): Problems {
  const { nodes, edges } = useEditor.getState().graph;
  const keyOf = new Map(nodes.map((node) => [node.data.id, node.id]));
  const found = none();
  for (const { message, ...problem } of problems.filter(({ code }) => code !== "empty")) {
    const edgeKeys = problem.edges.flatMap((index) => edges[index]?.id ?? []);
    for (const id of problem.nodes) found.ofStep.set(id, message);
    for (const key of edgeKeys) found.ofEdge.set(key, message);
    found.all.push({ message, key: edgeKeys[0] ?? keyOf.get(problem.nodes[0] ?? "") });
  }
  return found;
}
