import { ArrowUpRight, GitFork, X } from "lucide-react";
import { useState } from "react";
import { Link } from "wouter";
import { useLoad } from "../api/useLoad";
import { Arguments, escapeInvisible } from "../run/Arguments";
import { Button } from "../ui/Button";
import { dollars } from "../ui/format";
import { Markdown } from "../ui/Markdown";
import { Loaded } from "../ui/states";
import { StatusBadge } from "../ui/StatusBadge";
import { api, getRunUrl } from "./api";
import { ForkDialog } from "./dialogs";
import { formatSeconds, formatTime, getArgumentTexts, getEndTime } from "./format";
import { KindIcon } from "./KindIcon";
import { Properties } from "./Properties";
import type { Block, Row, Run, Section, Step } from "./types";
import { UntrustedNotice } from "./UntrustedNotice";

// These repeat from step to step, or are long.
const COLLAPSED_LABELS = ["Instructions", "Earlier messages"];

export function StepDetails({ run, row, onClose }: { run: Run; row: Row; onClose(): void }) {
  const step = useLoad(() => api.getStep(run.id, row.key), [row.status, row.kind, row.tokens]);
  const [isForking, setForking] = useState(false);
  const end = getEndTime(row, run.now);
  const canFork = run.actions.includes("fork") && row.step && !row.key.includes(".");
  const untrustedTitle =
    row.untrusted === "source"
      ? "Untrusted content came in here, from:"
      : "This derives from untrusted content in:";
  return (
    <>
      <header className="row">
        <KindIcon kind={row.kind} />
        <h2 className="grow text">{escapeInvisible(row.name)}</h2>
        <StatusBadge status={row.status} />
        <Button icon={X} label="Close the step" onClick={onClose} />
      </header>
      <UntrustedNotice groups={[[untrustedTitle, step.data?.untrustedSources ?? []]]} />
      <Properties
        items={{
          Agent: row.agent,
          Reply: row.step,
          Started: row.start && formatTime(row.start),
          Duration: row.start && end && end > row.start && formatSeconds(end - row.start),
          Tokens: step.data?.usage && formatUsage(step.data.usage),
          Cost: row.cost !== undefined && dollars(row.cost),
          "Call id": step.data?.callId && <code>{step.data.callId}</code>,
        }}
      />
      {(row.childId || canFork) && (
        <div className="row wrap">
          {row.childId && (
            <Link className="button plain" href={getRunUrl(row.childId)}>
              <ArrowUpRight /> Open the child run
            </Link>
          )}
          {canFork && (
            <Button icon={GitFork} onClick={() => setForking(true)}>
              Fork before this reply
            </Button>
          )}
        </div>
      )}
      {isForking && <ForkDialog run={run} step={row.step! - 1} onClose={() => setForking(false)} />}
      <Loaded from={step}>
        {({ inputs, outputs }) =>
          [...inputs, ...outputs].map((section) => <SectionView key={section.label} {...section} />)
        }
      </Loaded>
    </>
  );
}

function formatUsage(usage: NonNullable<Step["usage"]>): string {
  const counts = {
    in: usage.input_tokens,
    cached: usage.cached_tokens,
    out: usage.output_tokens,
    reasoning: usage.reasoning_tokens,
  };
  return Object.entries(counts)
    .flatMap(([name, value]) => (value ? [`${value.toLocaleString("en")} ${name}`] : []))
    .join(" · ");
}

function SectionView({ label, blocks }: Section) {
  return (
    <details className="section" open={!COLLAPSED_LABELS.includes(label)}>
      <summary>{label}</summary>
      <div className="stack">
        {blocks.map((block, index) => (
          <div key={index} className="block">
            {block.title && <small>{escapeInvisible(block.title)}</small>}
            <BlockView block={block} />
            {"omittedLength" in block && block.omittedLength > 0 && (
              <small>
                {block.omittedLength.toLocaleString("en")} more characters are not shown.{" "}
                <code>agentskit runs show --full</code> prints them.
              </small>
            )}
          </div>
        ))}
      </div>
    </details>
  );
}

function BlockView({ block }: { block: Block }) {
  switch (block.type) {
    case "markdown":
      return <Markdown text={block.text} />;
    case "arguments":
      return <Arguments values={getArgumentTexts(block.arguments)} />;
    case "image":
      return <img src={block.url} alt="An image that the step holds" />;
    case "time":
      return <p>{formatTime(block.time)}</p>;
    case "text":
      return (
        <pre className="listing" tabIndex={0}>
          {escapeInvisible(block.text)}
        </pre>
      );
  }
}
