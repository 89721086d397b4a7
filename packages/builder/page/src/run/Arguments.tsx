import "./run.css";

/** A tool call's arguments. Text is shown as it would be written, so a file reads as a file. */
export function Arguments({ values }: { values: Record<string, unknown> }) {
  return (
    <dl className="arguments">
      {Object.entries(values).map(([name, value]) => (
        <div key={name}>
          <dt className="muted">{escapeInvisible(name)}</dt>
          <dd>
            <pre className="listing" tabIndex={0}>
              {escapeInvisible(typeof value === "string" ? value : JSON.stringify(value, null, 2))}
            </pre>
          </dd>
        </div>
      ))}
    </dl>
  );
}

/** Spell out control, invisible and direction-changing characters, which could disguise a call. */
export function escapeInvisible(text: string): string {
  const escape = (character: string) => `\\u{${character.codePointAt(0)!.toString(16)}}`;
  return text.replace(/(?![\n\t]|\r\n)[\p{Cc}\p{Cf}]/gu, escape);
}
