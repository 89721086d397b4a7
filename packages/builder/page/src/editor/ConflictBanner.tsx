import { TriangleAlert } from "lucide-react";
import { Button } from "../ui/Button";
import { ReplaceButton } from "./ReplaceButton";
import { loadLatest, save } from "./saving";
import { useEditor } from "./store";

export function ConflictBanner() {
  const conflict = useEditor((editor) => editor.conflict);
  if (!conflict) return null;
  const { revision } = conflict;
  return (
    <div className="banner" role="alert">
      <TriangleAlert />
      <p>
        This pipeline was {revision ? `saved elsewhere as revision ${revision}` : "deleted"}. Your
        version is still here, unsaved.
      </p>
      <div className="row wrap">
        <Button onClick={() => save(0)}>Save mine as a copy</Button>
        {revision && <Button onClick={() => save(revision)}>Save mine over it</Button>}
        {revision && <ReplaceButton onReplace={loadLatest}>Load theirs</ReplaceButton>}
      </div>
    </div>
  );
}
