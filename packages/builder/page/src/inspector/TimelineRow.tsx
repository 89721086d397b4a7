import { ChevronDown, ChevronRight, ShieldAlert } from "lucide-react";
import { escapeInvisible } from "../run/Arguments";
import { count, dollars } from "../ui/format";
import { StatusBadge } from "../ui/StatusBadge";
import { formatSeconds, getEndTime } from "./format";
import { KindIcon } from "./KindIcon";
import type { Row } from "./types";

const INDENT_PIXELS = 18;

type Props = {
  row: Row;
  now: number;
  getPosition(time: number): number;
  isSelected: boolean;
  /** Undefined for a row without children. */
  isExpanded?: boolean;
  onSelect(): void;
  onToggle(): void;
};

export function TimelineRow(props: Props) {
  const { row, now, getPosition, isSelected, isExpanded, onSelect, onToggle } = props;
  const level = row.key.split(".").length;
  const end = Math.max(row.start ?? 0, getEndTime(row, now) ?? 0);
  const left = row.start ? getPosition(row.start) : 0;
  return (
    <div
      id={`row-${row.key}`}
      role="treeitem"
      aria-level={level}
      aria-selected={isSelected}
      aria-expanded={isExpanded}
      onClick={onSelect}
    >
      <div className="row label" style={{ paddingLeft: (level - 1) * INDENT_PIXELS }}>
        <span
          className="toggle"
          onClick={(event) => {
            if (isExpanded === undefined) return;
            event.stopPropagation();
            onToggle();
          }}
        >
          {isExpanded !== undefined && (isExpanded ? <ChevronDown /> : <ChevronRight />)}
        </span>
        <KindIcon kind={row.kind} />
        <div className="grow">
          <div className="row">
            <strong className="clip">{escapeInvisible(row.name)}</strong>
            {row.agent && row.agent !== row.name && <span className="tag clip">{row.agent}</span>}
            {row.status !== "completed" && <StatusBadge status={row.status} />}
            {row.untrusted && (
              <span className="badge" data-status="waiting" title="Untrusted content">
                <ShieldAlert />
                {row.untrusted === "source" ? (
                  "Untrusted"
                ) : (
                  <span className="wide-only">From untrusted</span>
                )}
              </span>
            )}
          </div>
          <small className="clip">{escapeInvisible(row.summary)}</small>
        </div>
      </div>
      <span className="track">
        {row.start && (
          <i
            data-step-kind={row.kind}
            data-step-status={row.status}
            style={{ left: `${left * 100}%`, width: `${(getPosition(end) - left) * 100}%` }}
          />
        )}
      </span>
      <span>{row.start && end > row.start && formatSeconds(end - row.start)}</span>
      <span className="wide-only">{row.tokens && count(row.tokens)}</span>
      <span className="wide-only">{row.cost !== undefined && dollars(row.cost)}</span>
    </div>
  );
}
