import { Link } from "wouter";
import { api } from "../api/client";
import { STATUSES, type ExecutionSummary, type Page } from "../api/types";
import { usePages, type Pages } from "../api/useLoad";
import { DeleteRun } from "../run/DeleteRun";
import { count, dollars, duration, moment } from "../ui/format";
import { Pager } from "../ui/Pager";
import { Loaded } from "../ui/states";
import { StatusBadge, statusName } from "../ui/StatusBadge";
import { useQueryParameter } from "../ui/useQueryParameter";

const FILTERS = [...STATUSES, "denied"] as const;
const COLUMNS = ["Pipeline", "Input", "Status", "Started", "Duration", "Tokens", "Cost"];

type Props = {
  pipelineId: string;
  days: number;
  /** The start of the period that the figures cover, once they have loaded. */
  since?: string;
  refreshMs: number;
  onDeleted(): void;
};

export function History(props: Props) {
  const [statusParameter, setStatus] = useQueryParameter("status");
  const status = FILTERS.find((each) => each === statusParameter) ?? "";
  return (
    <section className="history run-table tile stack" tabIndex={-1}>
      <header className="row spread">
        <h2>Run history</h2>
        <select
          aria-label="Status"
          value={status}
          onChange={({ target }) => setStatus(target.value)}
        >
          <option value="">Any status</option>
          {FILTERS.map((each) => (
            <option key={each} value={each}>
              {statusName(each)}
            </option>
          ))}
        </select>
      </header>
      <Runs key={`${props.pipelineId} ${props.days} ${status}`} status={status} {...props} />
    </section>
  );
}

function Runs({ pipelineId, since, status, refreshMs, onDeleted }: Props & { status: string }) {
  const denied = status === "denied";
  const filter = status && { status: denied ? "failed" : status, denied };
  const allPages = usePages(
    (cursor) => api.executions({ pipelineId, ...filter, cursor, limit: 20 }),
    refreshMs,
  );
  const pages = limitToPeriod(allPages, since);
  function refresh() {
    pages.reload();
    onDeleted();
  }
  return (
    <>
      <Loaded from={pages}>
        {({ items }) =>
          items.length === 0 ? (
            <p className="muted">No runs to show.</p>
          ) : (
            <table>
              <thead>
                <tr>
                  {COLUMNS.map((name) => (
                    <th key={name}>{name}</th>
                  ))}
                  <td />
                </tr>
              </thead>
              <tbody>
                {items.map((run) => (
                  <Row key={run.id} run={run} onDeleted={refresh} />
                ))}
              </tbody>
            </table>
          )
        }
      </Loaded>
      <Pager pages={pages} />
    </>
  );
}

/** Runs are listed newest first, so the first one before `since` ends the list. */
function limitToPeriod(pages: Pages<Page<ExecutionSummary>>, since?: string): typeof pages {
  const { data } = pages;
  if (!data || !since) return pages;
  const items = data.items.filter((run) => Date.parse(run.startedAt) >= Date.parse(since));
  const older = items.length === data.items.length ? pages.older : undefined;
  return { ...pages, data: { ...data, items }, older };
}

function Row({ run, onDeleted }: { run: ExecutionSummary; onDeleted(): void }) {
  return (
    <tr>
      <td className="clip">
        <Link href={`/runs/${run.id}`}>{run.pipelineName || "Untitled pipeline"}</Link>
      </td>
      <td className="clip muted">{run.inputPreview}</td>
      <td title={run.error ?? undefined}>
        <StatusBadge status={run.status} denied={run.denied} />
      </td>
      <td className="muted">{moment(run.startedAt)}</td>
      <td>{duration(run.durationMs)}</td>
      <td>{count(run.totalInputTokens + run.totalOutputTokens)}</td>
      <td>{dollars(run.totalCostUsd)}</td>
      <td>
        <DeleteRun run={run} onDeleted={onDeleted} />
      </td>
    </tr>
  );
}
