import { Eye, Inbox, List } from "lucide-react";
import { useLoad } from "../api/useLoad";
import { ErrorBoundary } from "../ui/ErrorBoundary";
import { Navigation } from "../ui/Navigation";
import { Toast } from "../ui/Toast";
import { useFocusRecovery } from "../ui/useFocusRecovery";
import { useQueryParameter } from "../ui/useQueryParameter";
import { api, useActionCount } from "./api";
import { InboxPage } from "./InboxPage";
import { RunPage } from "./RunPage";
import { RunsPage } from "./RunsPage";
import { SessionContext, UNKNOWN_SESSION } from "./session";
import "./inspector.css";

const SESSION_REFRESH_MS = 30_000;
const INBOX_COUNT_LIMIT = 9;
const INBOX_COUNT_REFRESH_MS = 5000;

/** Views are named in the query, so the page has one path and works under any prefix. */
export function App() {
  const [runId] = useQueryParameter("run");
  const [view] = useQueryParameter("view");
  const session = useLoad(api.getSession, [], SESSION_REFRESH_MS);
  useFocusRecovery();
  const sections = [
    { href: "?view=runs", name: "Runs", icon: List },
    { href: "?view=inbox", name: "Inbox", icon: Inbox, badge: session.data && <InboxCount /> },
  ];
  return (
    <>
      <Navigation sections={sections} current={sections[view === "inbox" ? 1 : 0]}>
        {session.data?.names.length === 0 && (
          <span className="muted read-only" title="It was started without the app's agents.">
            <Eye /> Read-only
          </span>
        )}
      </Navigation>
      <main tabIndex={-1}>
        <ErrorBoundary place={`${view} ${runId}`}>
          <SessionContext value={session.data ?? UNKNOWN_SESSION}>
            {runId ? (
              <RunPage key={runId} id={runId} />
            ) : view === "inbox" ? (
              <InboxPage />
            ) : (
              <RunsPage />
            )}
          </SessionContext>
        </ErrorBoundary>
      </main>
      <Toast />
    </>
  );
}

function InboxCount() {
  const loadInbox = () => api.listInbox({ limit: INBOX_COUNT_LIMIT });
  const { data } = useLoad(loadInbox, [useActionCount()], INBOX_COUNT_REFRESH_MS);
  if (!data?.items.length) return null;
  return (
    <span className="badge count" data-status="waiting">
      {data.items.length}
      {data.nextCursor && "+"}
    </span>
  );
}
