/** A pipeline as React Flow holds it. Canvas ids are keys of our own, so a step's id can change. */

import type { Edge, Node } from "@xyflow/react";
import type { Condition, Loop, Pipeline, Position, Step } from "../api/types";
import { arranged, NODE_SIZE } from "./layout";

export type StepNode = Node<Step, "step">;
export type EdgeData = { condition?: Condition | null; loop?: Loop | null };
export type LinkEdge = Edge<EdgeData, "link">;
export type Graph = { name: string; description: string; nodes: StepNode[]; edges: LinkEdge[] };

let keys = 0;

export function newNode(step: Step, position: Position): StepNode {
  return {
    id: `n${keys++}`,
    type: "step",
    data: step,
    position,
    ariaLabel: step.name,
    ...NODE_SIZE,
  };
}

export function newEdge(source: string, target: string, data: EdgeData = {}): LinkEdge {
  return {
    id: `e${keys++}`,
    type: "link",
    source,
    target,
    data,
    ariaLabel: "Connection",
  };
}

/** The pipeline must have no duplicate id or dangling edge. If a position is missing, all are new. */
export function toGraph({ name, description, ...pipeline }: Pipeline): Graph {
  const nodes = pipeline.nodes.map(({ position, ...step }) =>
    newNode(step, position ?? { x: 0, y: 0 }),
  );
  const keyOf = new Map(nodes.map((node) => [node.data.id, node.id]));
  const edges = pipeline.edges.map((edge) =>
    newEdge(keyOf.get(edge.source)!, keyOf.get(edge.target)!, {
      condition: edge.condition,
      loop: edge.loop,
    }),
  );
  const placed = pipeline.nodes.every((node) => node.position);
  return { name, description, edges, nodes: placed ? nodes : arranged(nodes, edges) };
}

export function toPipeline({ name, description, nodes, edges }: Graph): Pipeline {
  const idOf = new Map(nodes.map((node) => [node.id, node.data.id]));
  return {
    name,
    description,
    nodes: nodes.map(({ data, position: { x, y } }) => ({
      ...data,
      position: { x: Math.round(x), y: Math.round(y) },
    })),
    edges: edges.map((edge) => ({
      source: idOf.get(edge.source)!,
      target: idOf.get(edge.target)!,
      condition: edge.data?.condition ?? null,
      loop: edge.data?.loop ?? null,
    })),
  };
}

/** The nodes that `key` can send to only through a loop: itself, and all that lead to it. */
export function upstreamOf(key: string, edges: LinkEdge[]): Set<string> {
  const into = Map.groupBy(
    edges.filter((edge) => !edge.data?.loop),
    (edge) => edge.target,
  );
  const found = new Set([key]);
  for (const each of found) into.get(each)?.forEach((edge) => found.add(edge.source));
  return found;
}
