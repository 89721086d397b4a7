import { Bar, CartesianGrid, ComposedChart, Line, Tooltip, XAxis, YAxis } from "recharts";
import type { Figures, Metrics } from "../api/types";
import { count, dollars, duration } from "../ui/format";

type Spec = {
  title: string;
  format(value: number): string;
  lines?: boolean;
  fractions?: boolean;
  series: { key: keyof Figures; name: string; color: string }[];
};

const CHARTS: Spec[] = [
  {
    title: "Runs",
    format: count,
    series: [
      { key: "completed", name: "Completed", color: "var(--chart-good)" },
      { key: "failed", name: "Failed", color: "var(--chart-bad)" },
      { key: "denied", name: "Denied", color: "var(--chart-warn)" },
      { key: "cancelled", name: "Cancelled", color: "var(--wire)" },
    ],
  },
  {
    title: "Latency",
    format: duration,
    lines: true,
    series: [
      { key: "p50DurationMs", name: "Median", color: "var(--chart-main)" },
      { key: "p95DurationMs", name: "95th percentile", color: "var(--chart-second)" },
    ],
  },
  {
    title: "Tokens",
    format: count,
    series: [
      { key: "inputTokens", name: "Input", color: "var(--chart-main)" },
      { key: "outputTokens", name: "Output", color: "var(--chart-second)" },
    ],
  },
  {
    title: "Cost",
    format: dollars,
    fractions: true,
    series: [{ key: "costUsd", name: "US dollars", color: "var(--chart-main)" }],
  },
];

const LABELS = {
  hour: new Intl.DateTimeFormat(undefined, { hour: "numeric" }),
  day: new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric" }),
};
const AXIS = { axisLine: false, tickLine: false, tick: { fill: "var(--muted)", fontSize: 11 } };

export function Charts({ metrics }: { metrics: Metrics }) {
  const points = metrics.series.map((bucket) => ({
    ...bucket,
    label: LABELS[metrics.bucket].format(new Date(bucket.start)),
  }));
  return (
    <div className="charts">
      {CHARTS.map((spec) => (
        <Chart key={spec.title} points={points} {...spec} />
      ))}
    </div>
  );
}

function Chart({ title, format, lines, fractions, series, points }: Spec & { points: Figures[] }) {
  return (
    <figure className="tile">
      <figcaption className="row wrap">
        <h2 className="grow">{title}</h2>
        {series.map(({ name, color }) => (
          <small key={name} className="key">
            <i style={{ background: color }} /> {name}
          </small>
        ))}
      </figcaption>
      <ComposedChart responsive width="100%" height={160} data={points} aria-label={title}>
        <CartesianGrid vertical={false} stroke="var(--line)" />
        <XAxis scale="band" dataKey="label" minTickGap={24} {...AXIS} />
        <YAxis
          niceTicks="snap125"
          width={58}
          tickFormatter={format}
          allowDecimals={!!fractions}
          {...AXIS}
        />
        <Tooltip
          separator=": "
          formatter={(value) => format(Number(value))}
          cursor={{ stroke: "var(--wire)" }}
          isAnimationActive={false}
        />
        {series.map(({ key, name, color }) => {
          const shared = { dataKey: key, name, fill: color, isAnimationActive: false };
          return lines ? (
            <Line key={key} {...shared} stroke={color} strokeWidth={2} dot={{ r: 2 }} />
          ) : (
            <Bar key={key} {...shared} stackId="all" maxBarSize={28} />
          );
        })}
      </ComposedChart>
    </figure>
  );
}
