import { useState } from "react";
import { navigate } from "wouter/use-browser-location";
import { downloadFile } from "../ui/downloadFile";
import { Field } from "../ui/Field";
import { ActionDialog } from "./ActionDialog";
import { api, getRunUrl } from "./api";
import { getJsonError } from "./ArgumentEditor";
import { useDraft } from "./session";
import type { Run } from "./types";

export type DialogProps = { run: Run; onClose(): void };

export function CancelDialog({ run, onClose }: DialogProps) {
  return (
    <ActionDialog
      title="Cancel this run?"
      confirmText="Cancel the run"
      isDestructive
      onConfirm={() => api.cancelRun(run.id)}
      onClose={onClose}
    >
      <p>
        The run and its children end, and can never be resumed. What they have done stays in effect,
        and so may a call that is under way.
      </p>
    </ActionDialog>
  );
}

export function ForkDialog({ run, step, onClose }: DialogProps & { step?: number }) {
  const replyCount = run.rows.filter((row) => row.step && !row.key.includes(".")).length;
  const [stepText, setStepText] = useState(`${step ?? Math.max(0, replyCount - 1)}`);
  const [text = "", setText] = useDraft("fork", run.id);
  const isValid = /^\d+$/.test(stepText) && Number(stepText) <= replyCount;
  async function forkRun() {
    const { runId } = await api.forkRun(run.id, Number(stepText), text.trim() && text);
    setText();
    navigate(getRunUrl(runId));
  }
  return (
    <ActionDialog
      title="Fork this run"
      confirmText="Create the fork"
      isDisabled={!isValid}
      onConfirm={forkRun}
      onClose={onClose}
    >
      <p>
        The fork keeps the first replies with their results, and waits until you resume it. This run
        is unchanged, and so are its effects.
      </p>
      <Field label="Replies to keep" hint={`From 0 to ${replyCount}.`}>
        <input
          inputMode="numeric"
          value={stepText}
          aria-invalid={!isValid}
          onChange={({ target }) => setStepText(target.value)}
        />
      </Field>
      <Field label="Message to add (optional)">
        <textarea className="short" value={text} onChange={({ target }) => setText(target.value)} />
      </Field>
    </ActionDialog>
  );
}

export function SignalDialog({ run, onClose }: DialogProps) {
  const [name, setName] = useState("");
  const [value = "null", setValue] = useDraft("signal", run.id);
  const error = getJsonError(value);
  return (
    <ActionDialog
      title="Send a signal"
      confirmText="Send"
      isDisabled={!name || !!error}
      onConfirm={() => api.sendSignal(run.id, name, value).then(() => setValue())}
      onClose={onClose}
    >
      <Field label="Name" hint="As in the workflow's wait_for_signal(name).">
        <input value={name} onChange={({ target }) => setName(target.value)} />
      </Field>
      <Field label="Value (JSON)" hint={error}>
        <textarea
          className="short"
          value={value}
          aria-invalid={!!error}
          onChange={({ target }) => setValue(target.value)}
        />
      </Field>
    </ActionDialog>
  );
}

export function ExportDialog({ run, onClose }: DialogProps) {
  const [importPath, setImportPath] = useState(run.importPath);
  const [testName, setTestName] = useState("");
  async function exportRun() {
    const { name, content } = await api.exportRun(run.id, importPath, testName);
    downloadFile(name, content);
  }
  return (
    <ActionDialog
      title="Export as a test"
      confirmText="Download"
      isDisabled={!importPath}
      onConfirm={exportRun}
      onClose={onClose}
    >
      <p>
        A pytest file that replays this run offline, with its cassette. Extract the archive in your
        project's root. The cassette holds the run's text, so read it before you commit it.
      </p>
      <Field label="Import path" hint={`Where the test finds the ${run.kind}.`}>
        <input
          placeholder="app:agent"
          value={importPath}
          onChange={({ target }) => setImportPath(target.value)}
        />
      </Field>
      <Field label="Test name (optional)">
        <input value={testName} onChange={({ target }) => setTestName(target.value)} />
      </Field>
    </ActionDialog>
  );
}
