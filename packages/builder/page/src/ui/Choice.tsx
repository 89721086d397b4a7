type Props<T> = { label: string; options: [T, string][]; value: T; onChange(value: T): void };

/** A row of buttons, of which one is pressed. */
export function Choice<T>({ label, options, value, onChange }: Props<T>) {
  return (
    <div className="choice" role="group" aria-label={label}>
      {options.map(([option, name]) => (
        <button key={name} aria-pressed={option === value} onClick={() => onChange(option)}>
          {name}
        </button>
      ))}
    </div>
  );
}
