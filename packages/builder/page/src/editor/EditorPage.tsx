import "./editor.css";

import { ReactFlowProvider } from "@xyflow/react";
import { useEffect, useState } from "react";
import { Failure, Loading } from "../ui/states";
import { ConflictBanner } from "./ConflictBanner";
import { EditorCanvas } from "./EditorCanvas";
import { useValidation } from "./problems";
import { load } from "./saving";
import { SidePanel } from "./SidePanel";
import { useEditor } from "./store";
import { Toolbar } from "./Toolbar";
import { useShortcuts } from "./useShortcuts";

export function EditorPage({ id }: { id: string }) {
  const isOpen = useEditor((editor) => editor.id !== "");
  const [error, setError] = useState<Error>();

  useEffect(() => {
    if (useEditor.getState().id === id) return; // A first save has just given the draft its id.
    let wanted = true;
    close();
    setError(undefined);
    load(id).then(
      (editor) => wanted && useEditor.setState(editor, true),
      (error) => wanted && setError(error),
    );
    return () => void (wanted = false);
  }, [id]);
  useEffect(() => close, []);

  if (error) return <Failure error={error} retry={() => location.reload()} />;
  return isOpen ? <Editor /> : <Loading />;
}

function close() {
  useEditor.setState({ id: "" });
}

function Editor() {
  useShortcuts();
  useValidation();
  return (
    <ReactFlowProvider>
      <Toolbar />
      <ConflictBanner />
      <div className="workspace">
        <EditorCanvas />
        <SidePanel />
      </div>
    </ReactFlowProvider>
  );
}
