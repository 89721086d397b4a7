import "@xyflow/react/style.css";
import "./canvas.css";

import {
  Background,
  Controls,
  MarkerType,
  MiniMap,
  ReactFlow,
  useReactFlow,
  useViewportStore,
  type ReactFlowProps,
  type Viewport,
} from "@xyflow/react";
import { useCallback, useEffect, useMemo, useRef, useState } from "react";
import type { LinkEdge, StepNode } from "./graph";
import { LinkLine } from "./LinkLine";
import { computeEdgeOffsets, EdgeOffsets } from "./parallelEdges";
import { StepCard } from "./StepCard";

export const FIT = { padding: { x: 40, y: 68 }, maxZoom: 1 };
const NODE_TYPES = { step: StepCard };
const EDGE_TYPES = { link: LinkLine };
const ARROWS = { markerEnd: { type: MarkerType.ArrowClosed, width: 14, height: 14 } };
const MAP_SIZE = { width: 160, height: 100 };
const MAP_FROM_NODES = 12;
const MIN_REFIT_PIXELS = 100;
const FAR_BELOW_ZOOM = 0.35;

/** Draws a graph, with the state of the run that is being watched. */
export function Canvas({ children, ...props }: ReactFlowProps<StepNode, LinkEdge>) {
  const [far, setFar] = useState(false);
  const onViewportChange = useCallback(({ zoom }: Viewport) => setFar(zoom < FAR_BELOW_ZOOM), []);
  const offsets = useMemo(() => computeEdgeOffsets(props.edges ?? []), [props.edges]);
  return (
    <EdgeOffsets value={offsets}>
      <ReactFlow
        className={far ? "far" : ""}
        onViewportChange={onViewportChange}
        aria-label="Canvas"
        nodeTypes={NODE_TYPES}
        edgeTypes={EDGE_TYPES}
        defaultEdgeOptions={ARROWS}
        defaultMarkerColor="var(--wire)"
        fitViewOptions={FIT}
        minZoom={0.02}
        maxZoom={1.75}
        deleteKeyCode={null}
        edgesFocusable={false}
        {...props}
      >
        <Background gap={20} size={1.4} />
        <Controls showInteractive={false} fitViewOptions={FIT} orientation="horizontal" />
        {(props.nodes?.length ?? 0) >= MAP_FROM_NODES && (
          <MiniMap pannable zoomable style={MAP_SIZE} />
        )}
        <FitOnResize />
        {children}
      </ReactFlow>
    </EdgeOffsets>
  );
}

/** A narrower window, or a rotated phone, would otherwise leave the graph out of view. */
function FitOnResize() {
  const { fitView } = useReactFlow();
  const width = useViewportStore((state) => state.width);
  const fittedWidth = useRef(0);
  useEffect(() => {
    if (Math.abs(width - fittedWidth.current) < MIN_REFIT_PIXELS) return;
    if (fittedWidth.current) void fitView(FIT);
    fittedWidth.current = width;
  }, [width]);
  return null;
}
