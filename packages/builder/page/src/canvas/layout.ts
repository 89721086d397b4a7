import { Graph, layout } from "@dagrejs/dagre";
import type { Position } from "../api/types";
import type { LinkEdge, StepNode } from "./graph";

export const NODE_SIZE = { width: 224, height: 120 };
export const GAP = { x: 96, y: 40 };

/** The nodes in columns from left to right, with few crossings. */
export function arranged(nodes: StepNode[], edges: LinkEdge[]): StepNode[] {
  const graph = new Graph().setGraph({ rankdir: "LR", ranksep: GAP.x, nodesep: GAP.y });
  for (const node of nodes) graph.setNode(node.id, { ...NODE_SIZE });
  for (const edge of edges) if (!edge.data?.loop) graph.setEdge(edge.source, edge.target, {});
  layout(graph);
  return nodes.map((node) => {
    const { x, y } = graph.node(node.id);
    return { ...node, position: { x: x - NODE_SIZE.width / 2, y: y - NODE_SIZE.height / 2 } };
  });
}

/** The first place at or below `wanted` where a new node would cover no other. */
export function freePlace(wanted: Position, nodes: StepNode[]): Position {
  const place = { ...wanted };
  const inTheWay = ({ position }: StepNode) =>
    Math.abs(position.x - place.x) < NODE_SIZE.width &&
    Math.abs(position.y - place.y) < NODE_SIZE.height;
  while (nodes.some(inTheWay)) place.y += NODE_SIZE.height + GAP.y;
  return place;
}
