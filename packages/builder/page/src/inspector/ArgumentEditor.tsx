import { Plus, Trash2 } from "lucide-react";
import { useState } from "react";
import { Button } from "../ui/Button";
import { Field } from "../ui/Field";
import type { Argument } from "./types";

export function getJsonError(text: string): string | undefined {
  try {
    JSON.parse(text);
  } catch {
    return "This is not valid JSON. Put text in double quotes.";
  }
}

export const getArgumentError = ({ text, isText }: Argument) =>
  isText ? undefined : getJsonError(text);

/** One JSON object. Values are not parsed, since that would round a large integer. */
export function serializeArguments(items: Argument[]): string {
  const members = items.map(
    ({ name, text, isText }) => `${JSON.stringify(name)}:${isText ? JSON.stringify(text) : text}`,
  );
  return `{${members.join(",")}}`;
}

type Props = { items: Argument[]; onChange(items: Argument[]): void };

export function ArgumentEditor({ items, onChange }: Props) {
  const [newName, setNewName] = useState("");
  function addArgument() {
    onChange([...items, { name: newName, text: '""', isText: false }]);
    setNewName("");
  }
  return (
    <div className="stack argument-editor" tabIndex={-1}>
      {items.map((item, index) => (
        <div key={item.name}>
          <Field
            label={item.isText ? item.name : `${item.name} (JSON)`}
            hint={getArgumentError(item)}
          >
            <textarea
              value={item.text}
              aria-invalid={!!getArgumentError(item)}
              onChange={({ target }) =>
                onChange(items.with(index, { ...item, text: target.value }))
              }
            />
          </Field>
          <Button
            icon={Trash2}
            label={`Remove ${item.name}`}
            onClick={() => onChange(items.toSpliced(index, 1))}
          />
        </div>
      ))}
      <div>
        <input
          aria-label="Name of another argument"
          placeholder="Name of another argument"
          value={newName}
          onChange={({ target }) => setNewName(target.value)}
        />
        <Button
          icon={Plus}
          label="Add argument"
          disabled={!newName || items.some(({ name }) => name === newName)}
          onClick={addArgument}
        />
      </div>
    </div>
  );
}
