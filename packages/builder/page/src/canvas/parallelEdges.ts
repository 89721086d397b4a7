/** Edges with the same source and target fan out, so that none hides another or its label. */

import type { EdgeProps } from "@xyflow/react";
import { createContext } from "react";
import type { LinkEdge } from "./graph";

const SPACING = 52; // A condition's label is at most 46 px high.
const NO_OFFSETS = new Map<string, number>();

/** The vertical offset of each parallel edge's midpoint, by the edge's key. */
export const EdgeOffsets = createContext(NO_OFFSETS);

export function computeEdgeOffsets(edges: LinkEdge[]): Map<string, number> {
  const offsets = new Map<string, number>();
  for (const group of Map.groupBy(edges, (edge) => `${edge.source} ${edge.target}`).values()) {
    if (group.length === 1) continue;
    group.forEach(({ id }, index) => offsets.set(id, (index - (group.length - 1) / 2) * SPACING));
  }
  return offsets.size ? offsets : NO_OFFSETS; // A new map would render every edge again.
}

/** Like `getBezierPath`, through a midpoint that is moved down by `offset`. */
export function getOffsetPath(edge: EdgeProps, offset: number): [string, number, number] {
  const { sourceX, sourceY, targetX, targetY } = edge;
  const [x, y] = [(sourceX + targetX) / 2, (sourceY + targetY) / 2 + offset];
  const bend = Math.max(Math.abs(targetX - sourceX) / 4, 16);
  const firstHalf = `C${sourceX + bend},${sourceY} ${x - bend},${y} ${x},${y}`;
  const secondHalf = `S${targetX - bend},${targetY} ${targetX},${targetY}`;
  return [`M${sourceX},${sourceY} ${firstHalf} ${secondHalf}`, x, y];
}
