import {
  BaseEdge,
  EdgeLabelRenderer,
  getBezierPath,
  useNodesData,
  useNodes,
  type EdgeProps,
} from "@xyflow/react";
import { use } from "react";
import { useProblems } from "../editor/problems";
import { useRun } from "../run/store";
import { describeEdge } from "./conditions";
import type { LinkEdge, StepNode } from "./graph";
import { getLoopPath } from "./loopPath";
import { EdgeOffsets, getOffsetPath } from "./parallelEdges";

type Props = EdgeProps<LinkEdge>;

export function LinkLine(edge: Props) {
  const offset = use(EdgeOffsets).get(edge.id);
  if (edge.data?.loop) return <LoopLine {...edge} />;
  return <Line edge={edge} route={offset ? getOffsetPath(edge, offset) : getBezierPath(edge)} />;
}

// A component of its own, so that only loop edges render when an unconnected node moves.
function LoopLine(edge: Props) {
  return <Line edge={edge} route={getLoopPath(edge, useNodes())} />;
}

function Line({
  edge,
  route: [path, x, y],
}: {
  edge: Props;
  route: [string, number, number, ...number[]];
}) {
  const invalid = useProblems((problems) => problems.ofEdge.has(edge.id));
  const from = useStatus(edge.source);
  const to = useStatus(edge.target);
  const unused = [from, to].some((status) => status === "skipped" || status === "blocked");
  const look = invalid ? "invalid" : unused ? "unused" : to === "running" ? "feeding" : "";
  const label = describeEdge(edge.data);
  return (
    <>
      <BaseEdge path={path} markerEnd={edge.markerEnd} className={look} />
      {label && (
        <EdgeLabelRenderer>
          <span
            className={`condition ${look}`}
            data-loop={!!edge.data?.loop}
            style={{ translate: `${x}px ${y}px` }}
          >
            {label}
          </span>
        </EdgeLabelRenderer>
      )}
    </>
  );
}

function useStatus(key: string) {
  const id = useNodesData<StepNode>(key)?.data.id ?? "";
  return useRun((run) => run.agents.get(id)?.status);
}
