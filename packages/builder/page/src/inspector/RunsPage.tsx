import { SearchX, Sparkles } from "lucide-react";
import { Link } from "wouter";
import { navigate } from "wouter/use-browser-location";
import type { Query } from "../api/http";
import { usePages } from "../api/useLoad";
import { count, dollars } from "../ui/format";
import { PageFrame } from "../ui/PageFrame";
import { Pager } from "../ui/Pager";
import { Empty, Loaded } from "../ui/states";
import { StatusBadge } from "../ui/StatusBadge";
import { api, getRunUrl } from "./api";
import { Filters, useFilters } from "./Filters";
import { formatAge, formatSeconds, formatTime, getRunName } from "./format";
import { MetadataTags } from "./MetadataTags";
import type { RunSummary } from "./types";

const REFRESH_MS = 2000;
const COLUMNS = ["Run", "Task", "Status", "Updated", "Duration", "Tokens", "Cost"];

export function RunsPage() {
  const { key, ...filters } = useFilters();
  const openRun = (form: FormData) => navigate(getRunUrl(`${form.get("id")}`.trim()));
  const idForm = (
    <form action={openRun}>
      <input name="id" aria-label="Open a run by id" placeholder="Open a run by id" required />
    </form>
  );
  return (
    <PageFrame
      title="Runs"
      about="Every agent, pipeline and workflow, newest first."
      actions={idForm}
    >
      <Filters view="runs" />
      <RunTable key={key} {...filters} />
    </PageFrame>
  );
}

function RunTable({ isSet, getQuery }: { isSet: boolean; getQuery(): Query }) {
  const pages = usePages((cursor) => api.listRuns({ ...getQuery(), cursor }), REFRESH_MS);
  return (
    <section className="run-table runs tile stack" aria-label="Runs" tabIndex={-1}>
      <Loaded from={pages}>
        {({ items, nextCursor }) =>
          items.length ? (
            <table>
              <thead>
                <tr>
                  {COLUMNS.map((name) => (
                    <th key={name}>{name}</th>
                  ))}
                </tr>
              </thead>
              <tbody>
                {items.map((run) => (
                  <RunRow key={run.id} run={run} />
                ))}
              </tbody>
            </table>
          ) : isSet || pages.newer ? (
            <Empty icon={SearchX} title={nextCursor ? "No match so far" : "No run matches"}>
              <p>{nextCursor ? "Older runs may match." : "Filters match whole values exactly."}</p>
            </Empty>
          ) : (
            <Empty icon={Sparkles} title="No runs yet">
              <p>A run appears here as soon as it starts.</p>
            </Empty>
          )
        }
      </Loaded>
      <Pager pages={pages} />
    </section>
  );
}

function RunRow({ run }: { run: RunSummary }) {
  const isWaiting = run.status === "paused" && run.pendingCount === 0;
  return (
    <tr>
      <td>
        <Link className="clip" href={getRunUrl(run.id)}>
          {getRunName(run)}
        </Link>
        <small className="clip">
          {run.kind} <code>{run.id}</code>
        </small>
      </td>
      <td>
        <div className="clip">{run.task}</div>
        <MetadataTags metadata={run.metadata} />
      </td>
      <td>
        <StatusBadge status={isWaiting ? "waiting" : run.status} />
      </td>
      <td className="muted" title={formatTime(run.updatedAt)}>
        {formatAge(run.updatedAt)}
      </td>
      <td>{formatSeconds(run.duration)}</td>
      <td>{run.tokens ? count(run.tokens) : "–"}</td>
      <td>{dollars(run.cost)}</td>
    </tr>
  );
}
