import { ValidatedField } from "../ui/ValidatedField";
import { useEditor } from "./store";

const ID_PATTERN = /^[\p{Alphabetic}\p{M}\p{Nd}\p{Pc}.-]+$/u;

/** An invalid id never enters the draft, whose edges refer to nodes by id. */
export function IdField({ id, onChange }: { id: string; onChange(id: string): void }) {
  function getError(text: string) {
    if (!ID_PATTERN.test(text)) return "Use letters, digits, “-”, “_” or “.”, with no spaces.";
    const { nodes } = useEditor.getState().graph;
    if (text !== id && nodes.some((node) => node.data.id === text))
      return "Another node has this id.";
  }

  return (
    <ValidatedField
      label="Id"
      hint="Its name in files, events and messages."
      maxLength={128}
      value={id}
      getError={getError}
      onChange={onChange}
    />
  );
}
