import { useReactFlow, type IsValidConnection, type OnConnectEnd } from "@xyflow/react";
import { Workflow } from "lucide-react";
import { useCallback, useState } from "react";
import { Link } from "wouter";
import { Canvas } from "../canvas/Canvas";
import { NODE_SIZE } from "../canvas/layout";
import { Empty } from "../ui/states";
import { reportError } from "../ui/Toast";
import { addStep, connect, getConnectionError, onEdgesChange, onNodesChange } from "./edits";
import { focusName } from "./focus";
import { Palette } from "./Palette";
import { ProblemList } from "./ProblemList";
import { RevisionBanner } from "./RevisionBanner";
import { useEditor } from "./store";

const showSettings = () => useEditor.setState({ panel: "configure" });
const isValidConnection: IsValidConnection = (connection) => !getConnectionError(connection);

export function EditorCanvas() {
  const { nodes, edges } = useEditor((editor) => editor.graph);
  const [openedWithNodes] = useState(nodes.length > 0);
  const { screenToFlowPosition } = useReactFlow();

  const handleConnectEnd = useCallback<OnConnectEnd>(
    (event, { fromHandle, toHandle, isValid }) => {
      if (fromHandle && toHandle && fromHandle.type !== toHandle.type && !isValid) {
        const [source, target] =
          fromHandle.type === "source" ? [fromHandle, toHandle] : [toHandle, fromHandle];
        const error = getConnectionError({ source: source.nodeId, target: target.nodeId });
        if (error) reportError(new Error(error));
      }
      const onEmptyCanvas = !toHandle && (event.target as Element).matches(".react-flow__pane");
      if (!onEmptyCanvas || fromHandle?.type !== "source" || !("clientX" in event)) return;
      const { x, y } = screenToFlowPosition({ x: event.clientX, y: event.clientY });
      addStep("agent", { x, y: y - NODE_SIZE.height / 2 }, fromHandle.nodeId);
      focusName();
    },
    [screenToFlowPosition],
  );

  return (
    <div className="canvas" tabIndex={-1}>
      <Palette />
      <Canvas
        nodes={nodes}
        edges={edges}
        fitView={openedWithNodes}
        onNodesChange={onNodesChange}
        onEdgesChange={onEdgesChange}
        onNodeClick={showSettings}
        onEdgeClick={showSettings}
        isValidConnection={isValidConnection}
        onConnect={connect}
        onConnectEnd={handleConnectEnd}
      />
      {nodes.length === 0 && (
        <Empty icon={Workflow} title="An empty canvas">
          <p>
            Add an agent, then drag from its right edge to the next one. Or{" "}
            <Link href="/templates">start from a template</Link>.
          </p>
        </Empty>
      )}
      <RevisionBanner />
      <ProblemList />
    </div>
  );
}
