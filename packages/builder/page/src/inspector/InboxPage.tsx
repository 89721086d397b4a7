import { CheckCheck } from "lucide-react";
import { useEffect, useRef } from "react";
import { Link } from "wouter";
import type { Query } from "../api/http";
import { usePages } from "../api/useLoad";
import { PageFrame } from "../ui/PageFrame";
import { Pager } from "../ui/Pager";
import { Empty, Loaded } from "../ui/states";
import { api, getRunUrl, useActionCount } from "./api";
import { Filters, useFilters } from "./Filters";
import { formatAge, formatTime, getRunName } from "./format";
import { MetadataTags } from "./MetadataTags";
import { PendingCalls } from "./PendingCalls";
import type { WaitingRun } from "./types";

const REFRESH_MS = 2000;
const PAGE_SIZE = 20;

export function InboxPage() {
  const { key, getQuery } = useFilters();
  return (
    <PageFrame title="Inbox" about="Runs that wait for a decision.">
      <Filters view="inbox" />
      <WaitingRuns key={key} getQuery={getQuery} />
    </PageFrame>
  );
}

function WaitingRuns({ getQuery }: { getQuery(): Query }) {
  const pages = usePages(
    (cursor) => api.listInbox({ ...getQuery(), cursor, limit: PAGE_SIZE }),
    REFRESH_MS,
  );
  useEffect(() => useActionCount.subscribe(pages.reload), []);

  // A run that arrives goes last. At the top, it would move another call's Approve under the pointer.
  const arrivalIndexes = useRef(new Map<string, number>()).current;
  function sortByArrival(runs: WaitingRun[]) {
    for (const { id } of runs)
      arrivalIndexes.set(id, arrivalIndexes.get(id) ?? arrivalIndexes.size);
    return runs.toSorted((a, b) => arrivalIndexes.get(a.id)! - arrivalIndexes.get(b.id)!);
  }

  return (
    <>
      <Loaded from={pages}>
        {({ items, nextCursor }) =>
          items.length ? (
            sortByArrival(items).map((run, index, runs) => (
              <article key={run.id} className="tile waiting-run" aria-label={getRunName(run)}>
                <header className="stack">
                  <h2 className="clip">
                    <Link href={getRunUrl(run.id)}>{getRunName(run)}</Link>
                  </h2>
                  <small className="clip">
                    {run.kind} <code>{run.id}</code>
                  </small>
                  <p className="text">{run.task}</p>
                  <MetadataTags metadata={run.metadata} />
                  <small title={formatTime(run.updatedAt)}>Paused {formatAge(run.updatedAt)}</small>
                </header>
                <PendingCalls run={run} precedingRuns={runs.slice(0, index)} />
              </article>
            ))
          ) : (
            <Empty icon={CheckCheck} title={nextCursor ? "Nothing so far" : "Nothing is waiting"}>
              <p>
                {nextCursor
                  ? "The latest paused runs wait only for timers or signals. Look at older ones."
                  : "Approvals, questions and calls with an unknown outcome appear here."}
              </p>
            </Empty>
          )
        }
      </Loaded>
      <Pager pages={pages} />
    </>
  );
}
