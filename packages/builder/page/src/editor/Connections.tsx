import { ArrowRight, X } from "lucide-react";
import { useState } from "react";
import { useShallow } from "zustand/react/shallow";
import { describeEdge } from "../canvas/conditions";
import { upstreamOf } from "../canvas/graph";
import { Button } from "../ui/Button";
import { reportError } from "../ui/Toast";
import { connect, getConnectionError, remove, select } from "./edits";
import { useEditor } from "./store";

/** Where a node's output goes. It does by keyboard what dragging does on the canvas. */
export function Connections({ source }: { source: string }) {
  const edges = useEditor((editor) => editor.graph.edges);
  const names = useEditor(
    useShallow(
      ({ graph }) => new Map(graph.nodes.map(({ id, data }) => [id, data.name || data.id])),
    ),
  );
  const [target, setTarget] = useState("");
  const upstream = upstreamOf(source, edges);

  function add() {
    if (!names.has(target)) return;
    const error = getConnectionError({ source, target });
    if (error) reportError(new Error(error));
    else connect({ source, target });
    setTarget("");
  }

  return (
    <fieldset className="connections" tabIndex={-1}>
      <legend>Sends its output to</legend>
      {edges
        .filter((edge) => edge.source === source)
        .map(({ id, target, data }) => (
          <div key={id} className="row">
            <button className="connection" title="Set a condition" onClick={() => select(id)}>
              <ArrowRight />
              <span className="clip grow">{names.get(target)}</span>
              <small className="clip">{describeEdge(data) || "always"}</small>
            </button>
            <Button icon={X} label={`Disconnect ${names.get(target)}`} onClick={() => remove(id)} />
          </div>
        ))}
      <div className="row">
        <select
          aria-label="Node to connect"
          value={target}
          onChange={(event) => setTarget(event.target.value)}
        >
          <option value="">Choose a node…</option>
          {[...names]
            .toSorted(
              ([first], [second]) => Number(upstream.has(first)) - Number(upstream.has(second)),
            )
            .map(([key, name]) => (
              <option key={key} value={key}>
                {upstream.has(key) ? `Loop back to ${name}` : name}
              </option>
            ))}
        </select>
        <Button onClick={add}>Connect</Button>
      </div>
    </fieldset>
  );
}
