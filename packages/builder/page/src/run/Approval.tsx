import { Check } from "lucide-react";
import { api } from "../api/client";
import type { Answer, Waiting } from "../api/types";
import { Button } from "../ui/Button";
import { Field } from "../ui/Field";
import { setStoredText, useStoredText } from "../ui/storedText";
import { Arguments } from "./Arguments";

const ABOUT_A_CALL = {
  approval: "may run only if you approve.",
  external: "is answered by you. Give its result.",
  "outcome unknown": "was cut off, and may have taken effect. Check, then give its result.",
};

type Props = { runId: string; item: Waiting; question: string };

/** Something that waits for a person: an approval node's text, or a tool call. */
export function Approval({ runId, item, question }: Props) {
  const given = item.tool ? "" : item.text;
  const [textKey, reasonKey] = [`text ${runId} ${item.id}`, `reason ${runId} ${item.id}`];
  const text = useStoredText(textKey) ?? given;
  const reason = useStoredText(reasonKey) ?? "";
  const approvable = item.reason === "approval";
  const asItIs = approvable && text === given;
  async function sendAnswer(answer: Answer) {
    await api.answer(runId, answer);
    setStoredText(textKey);
    setStoredText(reasonKey);
  }
  const accept = () =>
    sendAnswer(asItIs ? { approve: [item.id] } : { results: { [item.id]: text } });
  return (
    <div className="stack">
      {item.tool && (
        <>
          <p>
            <code>{item.tool}</code> {ABOUT_A_CALL[item.reason]}
          </p>
          {!!item.newTargets?.length && (
            <Arguments
              values={{
                "New target, which the input did not name": item.newTargets.join("\n"),
                "Untrusted content came from": item.untrustedSources?.join("\n"),
              }}
            />
          )}
          <Arguments values={item.arguments} />
        </>
      )}
      {!(item.tool && approvable) && (
        <Field label={item.tool ? "Result" : question || "Is this ready?"}>
          <textarea value={text} onChange={({ target }) => setStoredText(textKey, target.value)} />
        </Field>
      )}
      <div className="row">
        <Button
          icon={Check}
          look="primary"
          disabled={item.reason === "external" && !text.trim()}
          onClick={accept}
        >
          {asItIs ? "Approve" : approvable ? "Approve edit" : "Send result"}
        </Button>
        <input
          aria-label="Reason to deny"
          placeholder="Reason to deny"
          value={reason}
          onChange={({ target }) => setStoredText(reasonKey, target.value)}
        />
        <Button onClick={() => sendAnswer({ deny: { [item.id]: reason } })}>Deny</Button>
      </div>
    </div>
  );
}
