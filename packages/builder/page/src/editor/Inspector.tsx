import { Trash2 } from "lucide-react";
import { useShallow } from "zustand/react/shallow";
import type { Catalog } from "../api/types";
import { Button } from "../ui/Button";
import { EdgeForm } from "./EdgeForm";
import { remove, selection } from "./edits";
import { PipelineForm } from "./PipelineForm";
import { StepForm } from "./StepForm";
import { useEditor } from "./store";

/** The settings of whatever is selected. */
export function Inspector({ catalog }: { catalog: Catalog }) {
  const keys = useEditor(useShallow((editor) => selection(editor.graph)));
  const step = useEditor(({ graph }) => graph.nodes.find((node) => node.id === keys[0])?.data);
  const edge = useEditor(({ graph }) => graph.edges.find((edge) => edge.id === keys[0]));
  const [key] = keys;
  if (!key) return <PipelineForm />;
  if (keys.length > 1) {
    return (
      <Button icon={Trash2} onClick={() => remove(...keys)}>
        Delete the {keys.length} selected
      </Button>
    );
  }
  if (step) return <StepForm key={key} nodeKey={key} step={step} catalog={catalog} />;
  return edge && <EdgeForm key={key} edge={edge} />;
}
