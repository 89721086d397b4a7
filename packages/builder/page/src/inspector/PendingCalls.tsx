import { Check, CheckCheck, Pencil } from "lucide-react";
import { Arguments, escapeInvisible } from "../run/Arguments";
import { Button } from "../ui/Button";
import { Field } from "../ui/Field";
import { useRecentChange } from "../ui/useRecentChange";
import { api } from "./api";
import { ArgumentEditor, getArgumentError, serializeArguments } from "./ArgumentEditor";
import { getArgumentTexts } from "./format";
import { useDraft } from "./session";
import type { Argument, Decision, PendingCall, WaitingRun } from "./types";
import { UntrustedNotice } from "./UntrustedNotice";

const EXPLANATIONS = {
  approval: "needs approval",
  external: "waits for a result from you",
  "outcome unknown": "was interrupted, and may have taken effect",
};

const CLICK_GUARD_MS = 700;

/**
 * A refresh can move a call's buttons under a pointer that was aimed at another call. So they ignore
 * clicks for `CLICK_GUARD_MS` after the calls of `run` or of `precedingRuns` have changed.
 */
export function PendingCalls({
  run,
  precedingRuns = [],
}: {
  run: WaitingRun;
  precedingRuns?: WaitingRun[];
}) {
  const layout = [...precedingRuns, run].map(({ id, pending }) => [
    id,
    pending.map((call) => call.digest),
  ]);
  const hasMoved = useRecentChange(JSON.stringify(layout), CLICK_GUARD_MS);
  return (
    <div className="stack">
      {run.pending.map((call) => (
        <PendingCallCard key={call.digest} run={run} call={call} hasMoved={hasMoved} />
      ))}
    </div>
  );
}

type CardProps = { run: WaitingRun; call: PendingCall; hasMoved: boolean };

function PendingCallCard({ run, call, hasMoved }: CardProps) {
  const [editJson, setEditJson] = useDraft("arguments", run.id, call.digest);
  const [draftText, setText] = useDraft("text", run.id, call.digest);
  const [reason = "", setReason] = useDraft("reason", run.id, call.digest);
  const canDecide = run.actions.includes("decide");
  const isApproval = call.reason === "approval";
  const isNodeApproval = isApproval && !call.name;
  const isQuestion = run.kind === "workflow" && call.name === "request_approval";
  const canEdit = run.actions.includes("edit") && isApproval && !isNodeApproval && !isQuestion;
  const edits: Argument[] | undefined = canEdit && editJson ? JSON.parse(editJson) : undefined;
  const text = draftText ?? (isNodeApproval ? call.text : "");
  const isTextEdited = isNodeApproval && text !== call.text;

  async function sendDecision(decision: Decision) {
    await api.resumeRun(run.id, [[call, decision]]);
    for (const clearDraft of [setEditJson, setText, setReason]) clearDraft();
  }
  const acceptCall = () =>
    sendDecision(
      isApproval && !isTextEdited
        ? { kind: "approve", value: edits && serializeArguments(edits) }
        : { kind: "result", value: text },
    );

  const title = escapeInvisible(call.name && !isQuestion ? call.name : call.id);
  return (
    <section className="pending stack" aria-label={`${title} ${EXPLANATIONS[call.reason]}`}>
      <header className="row">
        <p className="grow">
          <strong>{title}</strong> {EXPLANATIONS[call.reason]}
        </p>
        {canEdit && (
          <Button
            look="quiet"
            icon={edits ? undefined : Pencil}
            onClick={() => setEditJson(edits ? undefined : JSON.stringify(call.arguments))}
          >
            {edits ? "Discard edits" : "Edit"}
          </Button>
        )}
      </header>
      <UntrustedNotice
        groups={[
          ["The user never named this target:", call.newTargets],
          ["It may come from untrusted content in:", call.untrustedSources],
        ]}
      />
      {edits ? (
        <ArgumentEditor items={edits} onChange={(items) => setEditJson(JSON.stringify(items))} />
      ) : (
        call.arguments.length > 0 && <Arguments values={getArgumentTexts(call.arguments)} />
      )}
      {call.error && <p className="error">The edit was rejected: {call.error}</p>}
      {isNodeApproval && !canDecide && <Arguments values={{ text: call.text }} />}
      {canDecide && (!isApproval || isNodeApproval) && (
        <Field
          label={isApproval ? "Text to pass on" : "Result"}
          hint={
            call.reason === "outcome unknown"
              ? "Check the service first. The call is not run again."
              : undefined
          }
        >
          <textarea
            className="short"
            value={text}
            onChange={({ target }) => setText(target.value)}
          />
        </Field>
      )}
      {canDecide && (
        <div className="row wrap decision">
          <Button
            icon={isApproval ? Check : CheckCheck}
            look="primary"
            disabled={edits?.some(getArgumentError) || (call.reason === "external" && !text.trim())}
            aria-disabled={hasMoved}
            onClick={acceptCall}
          >
            {isApproval
              ? `Approve${edits || isTextEdited ? " edit" : ""}`
              : call.reason === "external"
                ? "Send result"
                : "It succeeded"}
          </Button>
          {call.reason === "outcome unknown" && call.name && (
            <Button
              aria-disabled={hasMoved}
              onClick={() => sendDecision({ kind: "error", value: text || "It failed." })}
            >
              It failed
            </Button>
          )}
          {call.reason === "outcome unknown" ? (
            <Button
              aria-disabled={hasMoved}
              onClick={() => sendDecision({ kind: "deny", value: text })}
            >
              Cannot tell
            </Button>
          ) : (
            <div className="row grow">
              <input
                aria-label="Reason to deny"
                placeholder="Reason to deny"
                value={reason}
                onChange={({ target }) => setReason(target.value)}
              />
              <Button
                aria-disabled={hasMoved}
                onClick={() => sendDecision({ kind: "deny", value: reason })}
              >
                Deny
              </Button>
            </div>
          )}
        </div>
      )}
    </section>
  );
}
