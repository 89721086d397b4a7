import { useVirtualizer } from "@tanstack/react-virtual";
import { useEffect, useMemo, useRef, useState, type KeyboardEvent } from "react";
import { plural } from "../ui/format";
import { createTimeScale } from "./timeScale";
import { TimelineRow } from "./TimelineRow";
import type { Row, Run } from "./types";

const ROW_HEIGHT = 44;
const PAGE_ROW_COUNT = 15;

type Props = { run: Run; selectedKey: string; onSelect(key: string): void };

/** Only the rows in view are rendered, so a long run costs no more than a short one. */
export function Timeline({ run, selectedKey, onSelect }: Props) {
  const [search, setSearch] = useState("");
  const [collapsedKeys, setCollapsedKeys] = useState<string[]>([]);
  const scroller = useRef<HTMLDivElement>(null);
  const isAtEnd = useRef(run.status === "running" && !selectedKey);
  const getPosition = useMemo(() => createTimeScale(run.rows, run.now), [run]);
  const parentKeys = useMemo(() => new Set(run.rows.map(getParentKey)), [run]);
  const rows = useMemo(
    () =>
      run.rows.filter((row) =>
        search
          ? getSearchText(row).includes(search.toLowerCase())
          : !collapsedKeys.some((key) => row.key.startsWith(`${key}.`)),
      ),
    [run, search, collapsedKeys],
  );
  const virtualizer = useVirtualizer({
    count: rows.length,
    getScrollElement: () => scroller.current,
    estimateSize: () => ROW_HEIGHT,
    overscan: 8,
  });
  const selectedIndex = rows.findIndex((row) => row.key === selectedKey);

  useEffect(() => {
    if (selectedIndex >= 0) virtualizer.scrollToIndex(selectedIndex);
  }, [selectedKey, search]);
  useEffect(() => {
    if (isAtEnd.current && !selectedKey) virtualizer.scrollToIndex(rows.length - 1);
  }, [run.rows.length]);

  function setCollapsed(key: string, isCollapsed: boolean) {
    const otherKeys = collapsedKeys.filter((each) => each !== key);
    setCollapsedKeys(isCollapsed ? [...otherKeys, key] : otherKeys);
  }

  function handleKeyDown(event: KeyboardEvent) {
    const index = {
      ArrowDown: selectedIndex + 1,
      ArrowUp: selectedIndex - 1,
      PageDown: selectedIndex + PAGE_ROW_COUNT,
      PageUp: selectedIndex - PAGE_ROW_COUNT,
      Home: 0,
      End: Infinity,
    }[event.key];
    if (index !== undefined) {
      onSelect(rows[Math.max(0, Math.min(index, rows.length - 1))]?.key ?? "");
    } else if (["ArrowLeft", "ArrowRight"].includes(event.key) && !event.altKey) {
      setCollapsed(selectedKey, event.key === "ArrowLeft");
    } else if (event.key === "Escape") {
      onSelect("");
    } else {
      return;
    }
    event.preventDefault();
  }

  const items = virtualizer.getVirtualItems();
  const isSelectionRendered = items.some(({ index }) => index === selectedIndex);
  return (
    <section className="timeline" aria-label="Timeline">
      <header>
        <input
          type="search"
          aria-label="Find a step"
          placeholder={`Find in ${plural(run.rows.length, "step")}`}
          value={search}
          onChange={({ target }) => setSearch(target.value)}
        />
        <span className="track" />
        <span>Duration</span>
        <span className="wide-only">Tokens</span>
        <span className="wide-only">Cost</span>
      </header>
      {!rows.length && <p className="muted empty">No step matches.</p>}
      <div
        ref={scroller}
        role="tree"
        aria-label="Steps"
        aria-activedescendant={isSelectionRendered ? `row-${selectedKey}` : undefined}
        tabIndex={0}
        onKeyDown={handleKeyDown}
        onScroll={({ currentTarget: { scrollHeight, scrollTop, clientHeight } }) => {
          isAtEnd.current = scrollHeight - scrollTop - clientHeight < ROW_HEIGHT;
        }}
      >
        <div
          style={{
            height: virtualizer.getTotalSize(),
            paddingTop: items[0]?.start,
            ["--row-height" as string]: `${ROW_HEIGHT}px`,
          }}
        >
          {items.map(({ index }) => {
            const row = rows[index]!;
            const isParent = parentKeys.has(row.key) && !search;
            return (
              <TimelineRow
                key={row.key}
                row={row}
                now={run.now}
                getPosition={getPosition}
                isSelected={index === selectedIndex}
                isExpanded={isParent ? !collapsedKeys.includes(row.key) : undefined}
                onSelect={() => onSelect(row.key)}
                onToggle={() => setCollapsed(row.key, !collapsedKeys.includes(row.key))}
              />
            );
          })}
        </div>
      </div>
    </section>
  );
}

const getParentKey = ({ key }: Row) => key.replace(/\.?\d+$/, "");

function getSearchText({ name, summary, kind, status, agent, untrusted }: Row): string {
  return [name, summary, kind, status, agent, untrusted && "untrusted"].join(" ").toLowerCase();
}
