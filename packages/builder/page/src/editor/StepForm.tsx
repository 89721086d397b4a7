import { CopyPlus, Trash2 } from "lucide-react";
import type { Catalog, Step } from "../api/types";
import { Button } from "../ui/Button";
import { Field } from "../ui/Field";
import { AgentFields, AttemptFields } from "./AgentFields";
import { Connections } from "./Connections";
import { changeStep, duplicate, remove, rename } from "./edits";
import { IdField } from "./IdField";
import { lacksInstructions, useProblems } from "./problems";
import { ForEachFields } from "./RepetitionFields";

const WORDS = {
  agent: {
    title: "Agent",
    prompt: "Instructions",
    hint: "It gets the input, then the outputs of the nodes before it.",
  },
  approval: {
    title: "Approval",
    prompt: "Question",
    hint: "The run waits here until someone approves, edits or denies.",
  },
  function: { title: "Function", prompt: "Note", hint: "Functions run only from Python." },
};

const EMPTY_HINT = "Without instructions, the model gets only the input and the earlier outputs.";

type Props = { nodeKey: string; step: Step; catalog: Catalog };

export function StepForm({ nodeKey, step, catalog }: Props) {
  const problem = useProblems((problems) => problems.ofStep.get(step.id));
  const change = (fields: Partial<Step>) => changeStep(nodeKey, fields);
  const words = WORDS[step.kind];
  return (
    <>
      <header className="row">
        <h2 className="grow">{words.title}</h2>
        <Button icon={CopyPlus} label="Duplicate node" onClick={() => duplicate(nodeKey)} />
        <Button icon={Trash2} label="Delete node" onClick={() => remove(nodeKey)} />
      </header>
      {problem && <p className="error">{problem}</p>}
      <Field label="Name">
        <input
          name="step-name"
          autoComplete="off"
          maxLength={256}
          value={step.name}
          onChange={({ target }) => rename(nodeKey, step, target.value)}
        />
      </Field>
      <Field label={words.prompt} hint={lacksInstructions(step) ? EMPTY_HINT : words.hint}>
        <textarea
          value={step.systemPrompt}
          onChange={({ target }) => change({ systemPrompt: target.value })}
        />
      </Field>
      {step.kind === "agent" && <AgentFields step={step} catalog={catalog} change={change} />}
      <ForEachFields nodeKey={nodeKey} step={step} change={change} />
      <Connections source={nodeKey} />
      <details>
        <summary>Advanced</summary>
        <div className="stack">
          <IdField id={step.id} onChange={(id) => change({ id })} />
          {step.kind === "agent" && <AttemptFields step={step} change={change} />}
        </div>
      </details>
    </>
  );
}
