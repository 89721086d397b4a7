import { getBezierPath, Position } from "@xyflow/react";
import type { Pipeline } from "../api/types";
import { toGraph } from "../canvas/graph";

const BOX = { width: 230, height: 92 };
const LEAST_WIDTH = 1100; // Keeps small graphs at the scale of the others.

/** A pipeline's shape, as a small picture. */
export function Thumbnail({ pipeline }: { pipeline: Pipeline }) {
  const { nodes, edges } = toGraph(pipeline);
  const at = new Map(nodes.map((node) => [node.id, node.position]));
  const right = Math.max(...nodes.map((node) => node.position.x)) + BOX.width;
  const bottom = Math.max(...nodes.map((node) => node.position.y)) + BOX.height;
  const width = Math.max(right + 10, LEAST_WIDTH);
  return (
    <svg
      className="thumbnail"
      viewBox={`${(right - width) / 2} -5 ${width} ${bottom + 10}`}
      aria-hidden
    >
      {edges.map(({ id, source, target, data }) => {
        const [from, to] = [at.get(source)!, at.get(target)!];
        const [path] = getBezierPath({
          sourceX: from.x + BOX.width,
          sourceY: from.y + BOX.height / 2,
          sourcePosition: Position.Right,
          targetX: to.x,
          targetY: to.y + BOX.height / 2,
          targetPosition: Position.Left,
        });
        return <path key={id} d={path} strokeDasharray={data?.condition ? "12 10" : undefined} />;
      })}
      {nodes.map(({ id, position, data }) => (
        <g key={id} transform={`translate(${position.x} ${position.y})`} data-kind={data.kind}>
          <rect {...BOX} rx={22} />
          <text x={BOX.width / 2} y={BOX.height / 2}>
            {data.name}
          </text>
        </g>
      ))}
    </svg>
  );
}
