import { Trash2 } from "lucide-react";
import type { Condition } from "../api/types";
import { OPERATORS } from "../canvas/conditions";
import type { LinkEdge } from "../canvas/graph";
import { Button } from "../ui/Button";
import { Field } from "../ui/Field";
import { changeEdge, remove } from "./edits";
import { useProblems } from "./problems";
import { LoopFields } from "./RepetitionFields";
import { useEditor } from "./store";

const useName = (key: string) =>
  useEditor(({ graph }) => graph.nodes.find((node) => node.id === key)?.data.name);

export function EdgeForm({ edge }: { edge: LinkEdge }) {
  const problem = useProblems((problems) => problems.ofEdge.get(edge.id));
  const [source, target] = [useName(edge.source), useName(edge.target)];
  const { condition, loop } = edge.data ?? {};
  const setCondition = (condition: Condition | null) => changeEdge(edge.id, { condition });

  function setOperator(op: Condition["op"] | "") {
    const kept = op === "otherwise" ? undefined : condition;
    setCondition(op ? { value: "", ...kept, op } : null);
  }

  return (
    <>
      <header className="row">
        <h2 className="clip grow">
          {source} → {target}
        </h2>
        <Button icon={Trash2} label="Delete connection" onClick={() => remove(edge.id)} />
      </header>
      {problem && <p className="error">{problem}</p>}
      <Field
        label="Condition"
        hint={
          loop ? "The loop repeats while this holds." : "A node that no output reaches is skipped."
        }
      >
        <select
          value={condition?.op ?? ""}
          onChange={(event) => setOperator(event.target.value as Condition["op"] | "")}
        >
          <option value="">Always</option>
          {Object.entries(OPERATORS).map(([op, words]) => (
            <option key={op} value={op}>
              {op === "otherwise" ? "If no other condition holds" : `If the output ${words}`}
            </option>
          ))}
        </select>
      </Field>
      {condition && condition.op !== "otherwise" && (
        <>
          <Field label="Value" hint="Letter case is ignored.">
            <input
              maxLength={10_000}
              value={condition.value}
              onChange={(event) => setCondition({ ...condition, value: event.target.value })}
            />
          </Field>
          <Field label="JSON field" hint="Optional. Tests one value of a JSON output.">
            <input
              maxLength={256}
              placeholder="review.score"
              value={condition.field ?? ""}
              onChange={(event) =>
                setCondition({ ...condition, field: event.target.value || null })
              }
            />
          </Field>
        </>
      )}
      {loop && (
        <LoopFields
          loop={loop}
          isConditional={!!condition}
          onChange={(loop) => changeEdge(edge.id, { loop })}
        />
      )}
    </>
  );
}
