import { Download, Play, Redo2, Undo2 } from "lucide-react";
import { useState } from "react";
import { Button } from "../ui/Button";
import { ExportDialog } from "./ExportDialog";
import { focusInput } from "./focus";
import { save } from "./saving";
import { edit, endGesture, isChanged, redo, undo, useEditor } from "./store";

export function Toolbar() {
  const name = useEditor((editor) => editor.graph.name);
  const revision = useEditor((editor) => editor.revision);
  const changed = useEditor(isChanged);
  const canUndo = useEditor((editor) => editor.past.length > 0);
  const canRedo = useEditor((editor) => editor.future.length > 0);
  const [exporting, setExporting] = useState(false);
  return (
    <div className="toolbar">
      <title>{`${name} · AgentsKit`}</title>
      <h1>
        <input
          aria-label="Pipeline name"
          maxLength={256}
          value={name}
          onChange={({ target }) => edit(() => ({ name: target.value }), "name")}
          onBlur={endGesture}
        />
      </h1>
      <span className="muted grow" role="status">
        {changed ? "Unsaved changes" : revision ? `Saved as revision ${revision}` : "Not saved yet"}
      </span>
      <div className="row wrap">
        <Button icon={Undo2} label="Undo" repeatable disabled={!canUndo} onClick={undo} />
        <Button icon={Redo2} label="Redo" repeatable disabled={!canRedo} onClick={redo} />
        <Button icon={Download} onClick={() => setExporting(true)}>
          Export
        </Button>
        <Button onClick={save}>Save</Button>
        <Button icon={Play} look="primary" onClick={focusInput}>
          Run…
        </Button>
      </div>
      {exporting && <ExportDialog onClose={() => setExporting(false)} />}
    </div>
  );
}
