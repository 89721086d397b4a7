import "./dashboard.css";

import { ChartColumn } from "lucide-react";
import { api } from "../api/client";
import { useLoad } from "../api/useLoad";
import { Choice } from "../ui/Choice";
import { PageFrame } from "../ui/PageFrame";
import { Empty, Loaded } from "../ui/states";
import { useQueryParameter } from "../ui/useQueryParameter";
import { Charts } from "./Charts";
import { History } from "./History";
import { Totals } from "./Totals";

const REFRESH_MS = 5000;
const DEFAULT_DAYS = 7;
const PERIODS: [number, string][] = [
  [1, "24 hours"],
  [7, "7 days"],
  [30, "30 days"],
  [90, "90 days"],
];

export default function DashboardPage() {
  const [period, setPeriod] = useQueryParameter("days");
  const days = PERIODS.find(([days]) => days === Number(period))?.[0] ?? DEFAULT_DAYS;
  const [pipelineId, setPipelineId] = useQueryParameter("pipeline");
  const utcOffset = -new Date().getTimezoneOffset();
  const pipelines = useLoad(() => api.pipelines({ limit: 500 }), []);
  const metrics = useLoad(
    () => api.metrics({ days, pipelineId, utcOffset }),
    [days, pipelineId],
    REFRESH_MS,
  );
  const filters = (
    <>
      <select
        aria-label="Pipeline"
        value={pipelineId}
        onChange={({ target }) => setPipelineId(target.value)}
      >
        <option value="">All pipelines</option>
        {pipelines.data?.items.map(({ id, name }) => (
          <option key={id} value={id}>
            {name}
          </option>
        ))}
      </select>
      <Choice
        label="Period"
        options={PERIODS}
        value={days}
        onChange={(days) => setPeriod(String(days))}
      />
    </>
  );
  return (
    <PageFrame title="Dashboard" about="How runs went, and what they cost." actions={filters}>
      <Loaded from={metrics}>
        {(metrics) =>
          metrics.executions === 0 ? (
            <Empty icon={ChartColumn} title="No runs in this period">
              <p>Run a pipeline, and its figures appear here.</p>
            </Empty>
          ) : (
            <>
              <Totals figures={metrics} />
              <Charts metrics={metrics} />
            </>
          )
        }
      </Loaded>
      <History
        pipelineId={pipelineId}
        days={days}
        since={metrics.data?.series[0]?.start}
        refreshMs={REFRESH_MS}
        onDeleted={metrics.reload}
      />
    </PageFrame>
  );
}
