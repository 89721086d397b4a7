import { use, useEffect, useState, type ComponentProps } from "react";
import { navigate } from "wouter/use-browser-location";
import type { Query } from "../api/http";
import { Button } from "../ui/Button";
import { Field } from "../ui/Field";
import { statusName } from "../ui/StatusBadge";
import { useQueryParameter } from "../ui/useQueryParameter";
import { SessionContext } from "./session";
import { STATUSES } from "./types";

const INPUT_DELAY_MS = 300;
const PERIOD_SECONDS = { hour: 3600, day: 86_400, week: 604_800, month: 2_592_000 };
const PERIOD_NAMES = {
  "": "Any time",
  hour: "Last hour",
  day: "Last 24 hours",
  week: "Last 7 days",
  month: "Last 30 days",
  range: "Between…",
};

/** The filters in the URL. `key` changes with them, and `getQuery` is relative to the present. */
export function useFilters(): { key: string; isSet: boolean; getQuery(): Query } {
  const [[name], [status], [metadata], [session], [period], [since], [until]] = [
    useQueryParameter("name"),
    useQueryParameter("status"),
    useQueryParameter("metadata"),
    useQueryParameter("session"),
    useQueryParameter("period"),
    useQueryParameter("since"),
    useQueryParameter("until"),
  ];
  function getTimeRange() {
    // An input's value names a whole minute.
    if (period === "range") return { since: parseTime(since, 0), until: parseTime(until, 60) };
    const seconds = PERIOD_SECONDS[period as keyof typeof PERIOD_SECONDS];
    return { since: seconds && Date.now() / 1000 - seconds };
  }
  const values = [name, status, metadata, session, period];
  return {
    key: JSON.stringify([...values, since, until]),
    isSet: values.some(Boolean),
    getQuery: () => ({
      name,
      status,
      session,
      // A comma starts an item only before a key, so that a value may contain one.
      metadata: metadata.split(/,(?=[^,=]+=)/).map((item) => item.trim().replace(/\s*=\s*/, "=")),
      ...getTimeRange(),
    }),
  };
}

function parseTime(text: string, offsetSeconds: number): number | undefined {
  return new Date(text).getTime() / 1000 + offsetSeconds || undefined;
}

export function Filters({ view }: { view: "runs" | "inbox" }) {
  const { names } = use(SessionContext);
  const [period] = useQueryParameter("period");
  const statusNames = Object.fromEntries(STATUSES.map((each) => [each, statusName(each)]));
  return (
    <search className="filters" tabIndex={-1}>
      <TextFilter parameter="name" label="Name" placeholder="Any name" list="names" />
      <datalist id="names">
        {names.map((name) => (
          <option key={name} value={name} />
        ))}
      </datalist>
      {view === "runs" && (
        <SelectFilter
          parameter="status"
          label="Status"
          names={{ "": "Any status", ...statusNames }}
        />
      )}
      <TextFilter parameter="metadata" label="Metadata" placeholder="key=value, …" />
      <TextFilter parameter="session" label="Session" placeholder="Any session" />
      <SelectFilter parameter="period" label="Updated" names={PERIOD_NAMES} />
      {period === "range" && (
        <>
          <TextFilter parameter="since" label="From" type="datetime-local" />
          <TextFilter parameter="until" label="To" type="datetime-local" />
        </>
      )}
      {useFilters().isSet && (
        <Button look="quiet" onClick={() => navigate(`?view=${view}`, { replace: true })}>
          Clear
        </Button>
      )}
    </search>
  );
}

type FilterProps = { parameter: string; label: string };

function TextFilter({ parameter, label, ...rest }: FilterProps & ComponentProps<"input">) {
  const [value, setValue] = useQueryParameter(parameter);
  const [draft, setDraft] = useState<string>();
  useEffect(() => {
    if (draft === undefined) return;
    const timer = setTimeout(() => {
      setValue(draft);
      setDraft(undefined);
    }, INPUT_DELAY_MS);
    return () => clearTimeout(timer);
  }, [draft]);
  return (
    <Field label={label}>
      <input {...rest} value={draft ?? value} onChange={({ target }) => setDraft(target.value)} />
    </Field>
  );
}

function SelectFilter(props: FilterProps & { names: Record<string, string> }) {
  const [value, setValue] = useQueryParameter(props.parameter);
  return (
    <Field label={props.label}>
      <select value={value} onChange={({ target }) => setValue(target.value)}>
        {Object.entries(props.names).map(([option, name]) => (
          <option key={option} value={option}>
            {name}
          </option>
        ))}
      </select>
    </Field>
  );
}
