import { useNodesState } from "@xyflow/react";
import { useState } from "react";
import { Link } from "wouter";
import { navigate } from "wouter/use-browser-location";
import type { Execution } from "../api/types";
import { Canvas } from "../canvas/Canvas";
import { toGraph } from "../canvas/graph";
import { moment } from "../ui/format";
import { Loaded } from "../ui/states";
import { showCard } from "./AgentCard";
import { DeleteRun } from "./DeleteRun";
import type { StartRerun } from "./RerunButton";
import { RunDetails } from "./RunDetails";
import { useRun, useWatch } from "./store";

/** A run, on its pipeline as it was then. */
export function RunPage({ id }: { id: string }) {
  return <Loaded from={useWatch(id)}>{(execution) => <RunView execution={execution} />}</Loaded>;
}

async function openRerun(start: StartRerun): Promise<void> {
  const execution = await start();
  if (execution) navigate(`/runs/${execution.id}`);
}

function RunView({ execution }: { execution: Execution }) {
  const { id, pipeline, startedAt } = execution;
  const [graph] = useState(() => toGraph(pipeline));
  const [nodes, , onNodesChange] = useNodesState(graph.nodes);
  const latest = useRun((run) => run.execution) ?? execution;
  return (
    <>
      <div className="toolbar">
        <title>{`Run of ${pipeline.name} · AgentsKit`}</title>
        <h1 className="clip">{pipeline.name}</h1>
        <span className="muted grow">
          Revision {pipeline.revision} · {moment(startedAt)}
        </span>
        <DeleteRun run={latest} onDeleted={() => navigate("/dashboard", { replace: true })} />
        <Link className="button plain" href={`/pipelines/${pipeline.id}?run=${id}`}>
          Open in the editor
        </Link>
      </div>
      <div className="workspace">
        <div className="canvas">
          <Canvas
            nodes={nodes}
            edges={graph.edges}
            onNodesChange={onNodesChange}
            fitView
            nodesDraggable={false}
            nodesConnectable={false}
            nodesFocusable={false}
            onNodeClick={(_, node) => showCard(node.data.id)}
            elementsSelectable={false}
          />
        </div>
        <aside className="panel" tabIndex={-1}>
          <RunDetails onRerun={openRerun} />
        </aside>
      </div>
    </>
  );
}
