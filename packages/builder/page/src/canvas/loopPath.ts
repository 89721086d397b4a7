/** A loop edge passes above every node between its ends, so that it covers none. */

import type { EdgeProps, Node } from "@xyflow/react";
import { GAP, NODE_SIZE } from "./layout";

const BEND = 44;

function computeLoopY({ sourceX, sourceY, targetX, targetY }: EdgeProps, nodes: Node[]) {
  const [left, right] = [Math.min(sourceX, targetX), Math.max(sourceX, targetX)];
  let top = Math.min(sourceY, targetY);
  for (const { position } of nodes)
    if (position.x < right && position.x + NODE_SIZE.width > left) top = Math.min(top, position.y);
  return top - GAP.y;
}

/** Like `getBezierPath`, with a horizontal segment above `nodes`. */
export function getLoopPath(edge: EdgeProps, nodes: Node[]): [string, number, number] {
  const { sourceX, sourceY, targetX, targetY } = edge;
  const y = computeLoopY(edge, nodes);
  const rise = `C${sourceX + BEND},${sourceY} ${sourceX + BEND},${y} ${sourceX},${y}`;
  const fall = `C${targetX - BEND},${y} ${targetX - BEND},${targetY} ${targetX},${targetY}`;
  return [`M${sourceX},${sourceY} ${rise} L${targetX},${y} ${fall}`, (sourceX + targetX) / 2, y];
}
