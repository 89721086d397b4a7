import { Link } from "wouter";

/** Each item links to the runs that have it. */
export function MetadataTags({ metadata }: { metadata: Record<string, string> }) {
  const items = Object.entries(metadata).map(([key, value]) => `${key}=${value}`);
  if (!items.length) return null;
  return (
    <div className="tags">
      {items.map((item) => (
        <Link key={item} className="tag clip" href={`?${new URLSearchParams({ metadata: item })}`}>
          {item}
        </Link>
      ))}
    </div>
  );
}
