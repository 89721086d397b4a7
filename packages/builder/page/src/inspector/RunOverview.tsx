import { Send } from "lucide-react";
import { use } from "react";
import { Link } from "wouter";
import { Button } from "../ui/Button";
import { CopyButton } from "../ui/CopyButton";
import { Field } from "../ui/Field";
import { Markdown } from "../ui/Markdown";
import { api, getRunUrl } from "./api";
import { formatTime } from "./format";
import { MetadataTags } from "./MetadataTags";
import { PendingCalls } from "./PendingCalls";
import { Properties } from "./Properties";
import { SessionContext, useDraft } from "./session";
import type { Run } from "./types";

export function RunOverview({ run }: { run: Run }) {
  const lacksRuntime = use(SessionContext).names.length > 0 && !run.hasRuntime && !run.parentId;
  const isForbidden = run.hasRuntime && !run.parentId && run.actions.length === 0;
  const sessionUrl = `?${new URLSearchParams({ session: run.session ?? "" })}`;
  return (
    <>
      {run.task && (
        <section className="stack">
          <h2>Task</h2>
          <p className="text">{run.task}</p>
        </section>
      )}
      {run.pending.length > 0 && <PendingCalls run={run} />}
      {run.pending.length > 0 && isForbidden && (
        <p className="muted">You are not allowed to change this run.</p>
      )}
      {run.status === "crashed" && (
        <p className="warning">Its process stopped. A worker or a resume continues the run.</p>
      )}
      {run.error && <p className="error">{run.error}</p>}
      {run.output && (
        <section className="output" aria-label="Output">
          <header className="row">
            <h2 className="grow">Output</h2>
            <CopyButton text={run.output} />
          </header>
          <Markdown text={run.output} />
        </section>
      )}
      {run.actions.includes("message") && <MessageForm run={run} />}
      {lacksRuntime && (
        <p className="muted">This run is read-only: the inspector lacks its {run.kind}.</p>
      )}
      <Properties
        items={{
          Id: <code>{run.id}</code>,
          Kind: run.kind,
          "Fork of": run.forkOf && <Link href={getRunUrl(run.forkOf)}>{run.forkOf}</Link>,
          Session: run.session && <Link href={sessionUrl}>{run.session}</Link>,
          Started: run.createdAt && formatTime(run.createdAt),
          Updated: formatTime(run.updatedAt),
          Wakes: run.wakeAt && formatTime(run.wakeAt),
          Metadata: Object.keys(run.metadata).length && <MetadataTags metadata={run.metadata} />,
        }}
      />
    </>
  );
}

function MessageForm({ run }: { run: Run }) {
  const [text = "", setText] = useDraft("message", run.id);
  async function sendMessage() {
    await api.sendMessage(run.id, text);
    setText();
  }
  return (
    <div className="stack" tabIndex={-1}>
      <Field label="Message to the agent">
        <textarea className="short" value={text} onChange={({ target }) => setText(target.value)} />
      </Field>
      <div className="row spread">
        <small>It is read before the next model call.</small>
        <Button icon={Send} disabled={!text.trim()} onClick={sendMessage}>
          Send
        </Button>
      </div>
    </div>
  );
}
