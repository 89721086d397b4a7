import type { Catalog, Offer, Step } from "../api/types";
import { Field } from "../ui/Field";
import { ValidatedField } from "../ui/ValidatedField";

type Props = { step: Step; change(fields: Partial<Step>): void };

export function AgentFields({ step, catalog, change }: Props & { catalog: Catalog }) {
  const models = new Set([...catalog.models, ...(step.model ? [step.model] : [])]);
  return (
    <>
      <Field label="Model">
        <select
          value={step.model ?? ""}
          onChange={({ target }) => change({ model: target.value || null })}
        >
          <option value="">Default ({catalog.defaultModel})</option>
          {[...models].map((model) => (
            <option key={model}>{model}</option>
          ))}
        </select>
      </Field>
      <Picks
        label="Tools"
        flags="--tool, --files or --mcp"
        offers={catalog.tools}
        picked={step.tools}
        onChange={(tools) => change({ tools })}
      />
      <Picks
        label="Skills"
        flags="--skill"
        offers={catalog.skills}
        picked={step.skills}
        onChange={(skills) => change({ skills })}
      />
    </>
  );
}

type PicksProps = {
  label: string;
  flags: string;
  offers: Offer[];
  picked: string[];
  onChange(picked: string[]): void;
};

/** A picked name that the server lacks is listed too, so that it can be taken off. */
function Picks({ label, flags, offers, picked, onChange }: PicksProps) {
  const about = new Map(offers.map((offer) => [offer.name, offer.description]));
  const names = [...new Set([...about.keys(), ...picked])];
  const toggle = (name: string) =>
    onChange(picked.includes(name) ? picked.filter((each) => each !== name) : [...picked, name]);
  return (
    <fieldset>
      <legend>{label}</legend>
      {names.length === 0 && <small>None on offer. Start the server with {flags}.</small>}
      {names.map((name) => (
        <label key={name} className="chip" title={about.get(name)} data-invalid={!about.has(name)}>
          <input type="checkbox" checked={picked.includes(name)} onChange={() => toggle(name)} />
          {name}
        </label>
      ))}
    </fieldset>
  );
}

const NUMBER_FIELDS = [
  {
    field: "retries",
    label: "Retries",
    placeholder: "0",
    isValid: (value: number) => Number.isInteger(value) && value >= 0 && value <= 20,
    error: "Use a whole number from 0 to 20.",
  },
  {
    field: "retryDelay",
    label: "First wait (s)",
    placeholder: "1",
    isValid: (value: number) => value >= 0 && value <= 60,
    error: "Use 0 to 60 seconds.",
  },
  {
    field: "timeout",
    label: "Timeout (s)",
    placeholder: "None",
    isValid: (value: number) => value > 0 && value <= 604_800,
    error: "Use more than 0 seconds, up to 604,800 (a week).",
  },
] as const;

export function AttemptFields({ step, change }: Props) {
  return (
    <div className="attempts">
      {NUMBER_FIELDS.map(({ field, isValid, error, ...labels }) => (
        <ValidatedField
          key={field}
          {...labels}
          type="number"
          min={0}
          step="any"
          value={String(step[field] ?? "")}
          getError={(text) => (text && !isValid(Number(text)) ? error : undefined)}
          onChange={(text) => change({ [field]: text ? Number(text) : undefined })}
        />
      ))}
    </div>
  );
}
