import type { Figures } from "../api/types";
import { count, dollars, duration, percent, plural } from "../ui/format";

export function Totals({ figures }: { figures: Figures }) {
  const { executions, completed, failed, cancelled, inputTokens, outputTokens, unpriced } = figures;
  const unfinished = executions - completed - failed - figures.denied - cancelled;
  const cost = unpriced === executions ? null : figures.costUsd;
  const otherCounts = Object.entries({ unfinished, cancelled, denied: figures.denied }).flatMap(
    ([name, value]) => (value ? [`${count(value)} ${name}`] : []),
  );
  return (
    <dl className="totals">
      <Total
        name="Runs"
        value={count(executions)}
        note={otherCounts.join(", ") || "None unfinished"}
      />
      <Total
        name="Success rate"
        value={percent(figures.successRate)}
        note={`${count(completed)} completed, ${count(failed)} failed`}
      />
      <Total
        name="Tokens"
        value={count(inputTokens + outputTokens)}
        note={`${count(inputTokens)} in, ${count(outputTokens)} out`}
      />
      <Total
        name="Cost"
        value={dollars(cost)}
        note={unpriced ? `Without ${plural(unpriced, "unpriced run")}` : "At list prices"}
      />
      <Total
        name="Median latency"
        value={duration(figures.p50DurationMs)}
        note={`95th percentile ${duration(figures.p95DurationMs)}`}
      />
    </dl>
  );
}

function Total({ name, value, note }: { name: string; value: string; note: string }) {
  return (
    <div className="tile">
      <dt className="muted">{name}</dt>
      <dd>
        <strong>{value}</strong>
        <small>{note}</small>
      </dd>
    </div>
  );
}
