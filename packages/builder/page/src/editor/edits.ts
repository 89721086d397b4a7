/** What the user can do to the graph. */

import type { OnEdgesChange, OnNodesChange } from "@xyflow/react";
import type { Pipeline, Position, Step } from "../api/types";
import {
  newEdge,
  newNode,
  toGraph,
  upstreamOf,
  type EdgeData,
  type Graph,
  type LinkEdge,
  type StepNode,
} from "../canvas/graph";
import { arranged, freePlace } from "../canvas/layout";
import { dismissError } from "../ui/Toast";
import { adjust, edit, endGesture, useEditor } from "./store";

const DEFAULT_LOOP = { maxIterations: 3, onLimit: "fail" } as const;

export const onNodesChange: OnNodesChange<StepNode> = (changes) => {
  const apply = ({ nodes }: Graph) => ({ nodes: changes.applyTo(nodes) });
  const [move] = changes.getByType("position");
  if (!move) return adjust(apply);
  edit(apply, "move");
  if (!move.dragging) endGesture();
};

export const onEdgesChange: OnEdgesChange<LinkEdge> = (changes) => {
  adjust(({ edges }) => ({ edges: changes.applyTo(edges) }));
};

/** Select one node or edge, by its key, and show its settings. */
export function select(key?: string): void {
  adjust(({ nodes, edges }) => ({
    nodes: withSelected(nodes, key),
    edges: withSelected(edges, key),
  }));
  useEditor.setState({ panel: "configure" });
}

function withSelected<T extends StepNode | LinkEdge>(items: T[], key?: string): T[] {
  return items.map((item) =>
    !!item.selected === (item.id === key) ? item : { ...item, selected: item.id === key },
  );
}

/** Add a step near `place`, connected from the node `source` if there is one. */
export function addStep(kind: "agent" | "approval", place: Position, source?: string): StepNode {
  const { nodes } = useEditor.getState().graph;
  const number = nodes.filter((node) => node.data.kind === kind).length + 1;
  const name = `${kind === "agent" ? "Agent" : "Approval"} ${number}`;
  return add(
    { id: idFor(name, nodes), name, kind, systemPrompt: "", tools: [], skills: [] },
    place,
    source,
  );
}

export function duplicate(key: string): void {
  const { nodes } = useEditor.getState().graph;
  const { data, position } = nodes.find((node) => node.id === key)!;
  const name = `${data.name} copy`;
  add({ ...data, name, id: idFor(name, nodes) }, position);
}

function add(step: Step, place: Position, source?: string): StepNode {
  const node = newNode(step, freePlace(place, useEditor.getState().graph.nodes));
  edit(({ nodes, edges }) => ({
    nodes: [...nodes, node],
    edges: source ? [...edges, newEdge(source, node.id)] : edges,
  }));
  select(node.id);
  return node;
}

function idFor(name: string, others: StepNode[]): string {
  const words = name.toLowerCase().match(/[\p{L}\p{Nd}]+/gu) ?? ["node"];
  const stem = [...words.join("-")].slice(0, 60).join("");
  const taken = new Set(others.map((node) => node.data.id));
  let id = stem;
  for (let number = 2; taken.has(id); number++) id = `${stem}-${number}`;
  return id;
}

export function changeStep(key: string, change: Partial<Step>): void {
  const changed = (node: StepNode) => ({
    ...node,
    data: { ...node.data, ...change },
    ariaLabel: change.name ?? node.ariaLabel,
  });
  edit(
    ({ nodes }) => ({ nodes: nodes.map((node) => (node.id === key ? changed(node) : node)) }),
    `${key} ${Object.keys(change)}`,
  );
}

/** The id follows the name until it has been saved. After that, re-runs know the step by it. */
export function rename(key: string, step: Step, name: string): void {
  const { graph, savedJson } = useEditor.getState();
  const others = graph.nodes.filter((node) => node.id !== key);
  const saved: Pipeline = JSON.parse(savedJson);
  const follows =
    step.id === idFor(step.name, others) && !saved.nodes.some(({ id }) => id === step.id);
  changeStep(key, { name, id: follows ? idFor(name, others) : step.id });
}

/** Why this edge is not allowed, if it is not. A second one needs a condition on the first. */
export function getConnectionError({ source, target }: { source: string; target: string }) {
  const { edges } = useEditor.getState().graph;
  const isSameEdge = (edge: LinkEdge) => edge.source === source && edge.target === target;
  if (edges.some((edge) => isSameEdge(edge) && edge.data?.loop))
    return "These nodes are already connected by a loop.";
  const isDuplicate = (edge: LinkEdge) => isSameEdge(edge) && !edge.data?.condition;
  if (edges.some(isDuplicate))
    return "These nodes are already connected. To add a second connection, give the first a condition.";
}

/** An edge that leads back is a loop, whose settings are then shown. */
export function connect({ source, target }: { source: string; target: string }): void {
  dismissError();
  const isLoop = upstreamOf(source, useEditor.getState().graph.edges).has(target);
  const edge = newEdge(source, target, { loop: isLoop ? DEFAULT_LOOP : null });
  edit(({ edges }) => ({ edges: [...edges, edge] }));
  if (isLoop) select(edge.id);
}

export function changeEdge(key: string, change: EdgeData): void {
  const changed = (edge: LinkEdge) =>
    edge.id === key ? { ...edge, data: { ...edge.data, ...change } } : edge;
  const gesture = `${key} ${Object.keys(change)} ${change.condition?.op}`;
  edit(({ edges }) => ({ edges: edges.map(changed) }), gesture);
}

/** Remove nodes and edges by their keys. A node's edges go with it. */
export function remove(...keys: string[]): void {
  const gone = new Set(keys);
  if (!gone.size) return;
  edit(({ nodes, edges }) => ({
    nodes: nodes.filter((node) => !gone.has(node.id)),
    edges: edges.filter(
      (edge) => ![edge.id, edge.source, edge.target].some((key) => gone.has(key)),
    ),
  }));
}

export function selection({ nodes, edges }: Graph): string[] {
  return [...nodes, ...edges].filter((item) => item.selected).map((item) => item.id);
}

export function arrange(): void {
  edit(({ nodes, edges }) => ({ nodes: arranged(nodes, edges) }));
}

export function replaceWith(pipeline: Pipeline): void {
  edit(() => toGraph(pipeline));
}
