/** The settings of a loop edge, and of a node that runs for each item of a list. */

import { useShallow } from "zustand/react/shallow";
import type { Loop, Step } from "../api/types";
import { Field } from "../ui/Field";
import { ValidatedField } from "../ui/ValidatedField";
import { useEditor } from "./store";

type LoopProps = { loop: Loop; isConditional: boolean; onChange(loop: Loop): void };

export function LoopFields({ loop, isConditional, onChange }: LoopProps) {
  return (
    <>
      <CountField
        label="Maximum iterations"
        max={100}
        value={loop.maxIterations}
        onChange={(maxIterations) => onChange({ ...loop, maxIterations })}
      />
      {isConditional && (
        <Field label="If the condition still holds at the limit">
          <select
            value={loop.onLimit}
            onChange={({ target }) =>
              onChange({ ...loop, onLimit: target.value as Loop["onLimit"] })
            }
          >
            <option value="fail">Fail</option>
            <option value="continue">Continue with the last outputs</option>
          </select>
        </Field>
      )}
    </>
  );
}

type ForEachProps = { nodeKey: string; step: Step; change(fields: Partial<Step>): void };

export function ForEachFields({ nodeKey, step: { forEach }, change }: ForEachProps) {
  const sourceNames = useEditor(
    useShallow(({ graph: { nodes, edges } }) => {
      const incoming = edges.filter(({ target, data }) => target === nodeKey && !data?.loop);
      const keys = new Set(incoming.map(({ source }) => source));
      const sources = nodes.filter(({ id }) => keys.has(id));
      return new Map(sources.map(({ data }) => [data.id, data.name || data.id]));
    }),
  );
  const update = (fields: Step["forEach"]) => change({ forEach: { ...forEach, ...fields } });
  const needsSource = sourceNames.size > 1 || !!forEach?.source;
  return (
    <>
      <Field label="Runs" hint={forEach ? "Its output is the list of the answers." : undefined}>
        <select
          value={forEach ? "each" : "once"}
          onChange={({ target }) =>
            change({ forEach: target.value === "each" ? { maxItems: 100 } : null })
          }
        >
          <option value="once">Once</option>
          <option value="each">For each item of a JSON list</option>
        </select>
      </Field>
      {forEach && needsSource && (
        <Field label="List source">
          <select
            value={forEach.source ?? ""}
            onChange={({ target }) => update({ source: target.value || null })}
          >
            <option value="">Choose a node…</option>
            {forEach.source && !sourceNames.has(forEach.source) && (
              <option>{forEach.source}</option>
            )}
            {[...sourceNames].map(([id, name]) => (
              <option key={id} value={id}>
                {name}
              </option>
            ))}
          </select>
        </Field>
      )}
      {forEach && (
        <>
          <Field label="List field" hint="Optional. The path to the list in a JSON object.">
            <input
              maxLength={256}
              placeholder="outline.titles"
              value={forEach.field ?? ""}
              onChange={({ target }) => update({ field: target.value || null })}
            />
          </Field>
          <CountField
            label="Maximum items"
            max={1000}
            value={forEach.maxItems ?? 100}
            onChange={(maxItems) => update({ maxItems })}
          />
        </>
      )}
    </>
  );
}

type CountProps = { label: string; max: number; value: number; onChange(value: number): void };

function CountField({ label, max, value, onChange }: CountProps) {
  const isValid = (count: number) => Number.isInteger(count) && count >= 1 && count <= max;
  return (
    <ValidatedField
      label={label}
      type="number"
      min={1}
      max={max}
      value={String(value)}
      getError={(text) =>
        isValid(Number(text)) ? undefined : `Use a whole number from 1 to ${max}.`
      }
      onChange={(text) => onChange(Number(text))}
    />
  );
}
