import { Fragment, type ReactNode } from "react";

/** Names and values in two columns. An empty value is left out. */
export function Properties({ items }: { items: Record<string, ReactNode> }) {
  return (
    <dl className="properties">
      {Object.entries(items)
        .filter(([, value]) => value)
        .map(([name, value]) => (
          <Fragment key={name}>
            <dt className="muted">{name}</dt>
            <dd>{value}</dd>
          </Fragment>
        ))}
    </dl>
  );
}
