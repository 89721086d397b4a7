import { useState, type ComponentProps } from "react";
import { Field } from "./Field";

type Props = Omit<ComponentProps<"input">, "value" | "onChange"> & {
  label: string;
  hint?: string;
  value: string;
  /** Why `text` is invalid, if it is. */
  getError(text: string): string | undefined;
  onChange(text: string): void;
};

/** An input whose invalid text stays in it, with the reason, and never reaches `onChange`. */
export function ValidatedField({ label, hint, value, getError, onChange, ...rest }: Props) {
  const [rejected, setRejected] = useState<{ text: string; error: string; value: string }>();
  // A `value` that changes elsewhere, such as by Undo, replaces the invalid text.
  if (rejected && rejected.value !== value) setRejected(undefined);

  function handleChange(text: string) {
    const error = getError(text);
    setRejected(error ? { text, error, value } : undefined);
    if (!error) onChange(text);
  }

  const error = rejected && `${rejected.error} It is still ${value ? `“${value}”` : "unset"}.`;
  return (
    <Field label={label} hint={error ?? hint}>
      <input
        {...rest}
        value={rejected?.text ?? value}
        aria-invalid={!!rejected}
        onChange={({ target }) => handleChange(target.value)}
      />
    </Field>
  );
}
