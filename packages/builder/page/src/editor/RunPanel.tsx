import { Play } from "lucide-react";
import { useEffect, useRef, type KeyboardEvent } from "react";
import { navigate } from "wouter/use-browser-location";
import { api } from "../api/client";
import type { ApiError } from "../api/http";
import type { Execution } from "../api/types";
import type { Load } from "../api/useLoad";
import { RunDetails } from "../run/RunDetails";
import { useRun } from "../run/store";
import { Button } from "../ui/Button";
import { Field } from "../ui/Field";
import { Empty, Loaded } from "../ui/states";
import { save, showConflict } from "./saving";
import { isChanged, setInput, useEditor } from "./store";

export function RunPanel({ run }: { run?: Load<Execution> }) {
  const input = useEditor((editor) => editor.input);
  const changed = useEditor(isChanged);
  const revision = useEditor((editor) => editor.revision);
  // A repeated Ctrl+Enter must not pay for the same run twice.
  const isAlreadyRunning = useRun(
    ({ execution }) =>
      !changed &&
      execution?.input === input &&
      execution.pipelineRevision === revision &&
      ["pending", "running"].includes(execution.status),
  );
  const button = useRef<HTMLButtonElement>(null);

  const lastInput = run?.data?.input;
  useEffect(
    () => useEditor.setState(({ input }) => ({ input: input || (lastInput ?? "") })),
    [lastInput],
  );

  function startOnModEnter(event: KeyboardEvent) {
    if (event.key === "Enter" && (event.ctrlKey || event.metaKey) && !event.repeat)
      button.current?.click();
  }

  return (
    <>
      <Field label="Input">
        <textarea
          name="input"
          className="short"
          placeholder="What should the pipeline work on?"
          value={input}
          onChange={({ target }) => setInput(target.value)}
          onKeyDown={startOnModEnter}
        />
      </Field>
      <Button
        ref={button}
        icon={Play}
        look="primary"
        aria-disabled={isAlreadyRunning}
        onClick={() => saveAndStart((revision, id) => api.start(id, input, revision))}
      >
        {changed ? "Save and start" : "Start"}
      </Button>
      {run ? (
        <Loaded from={run}>{() => <RunDetails nextInput={input} onRerun={saveAndStart} />}</Loaded>
      ) : (
        <Empty icon={Play} title="Nothing is running">
          <p>Each node's answer appears here as it is written.</p>
        </Empty>
      )}
    </>
  );
}

type StartExecution = (revision: number, pipelineId: string) => Promise<Execution | undefined>;

/** The server runs what is saved, so save first. It refuses if another tab has saved since. */
async function saveAndStart(start: StartExecution): Promise<void> {
  const id = await save();
  if (!id) return;
  const execution = await start(useEditor.getState().revision, id).catch((error: ApiError) => {
    if (!error.revision || useEditor.getState().id !== id) throw error;
    showConflict(error.revision);
  });
  if (execution && useEditor.getState().id === id)
    navigate(`/pipelines/${id}?run=${execution.id}`, { replace: true });
}
