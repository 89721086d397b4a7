import { getEndTime } from "./format";
import type { Row } from "./types";

/** The most width that one idle interval takes, as a share of the time spent working. */
const MAX_IDLE_SHARE = 0.12;
const IDLE_KINDS = ["approval", "wait", "child", "input"];

/**
 * Maps a time to a position from 0 to 1. Idle intervals are shortened, since a day's wait for
 * an approval would otherwise shrink every other bar to nothing.
 */
export function createTimeScale(rows: Row[], now: number): (time: number) => number {
  const changes = new Map<number, number>(); // By time: the change in the number of working rows.
  for (const row of rows) {
    if (!row.start) continue;
    const weight = IDLE_KINDS.includes(row.kind) ? 0 : 1;
    const end = Math.max(row.start, getEndTime(row, now) ?? 0);
    changes.set(row.start, (changes.get(row.start) ?? 0) + weight);
    changes.set(end, (changes.get(end) ?? 0) - weight);
  }
  let workingCount = 0;
  const intervals = [...changes.keys()]
    .sort((a, b) => a - b)
    .map((start, index, times) => {
      workingCount += changes.get(start)!;
      return { start, seconds: (times[index + 1] ?? start) - start, isIdle: !workingCount };
    });
  const workSeconds = intervals.reduce((sum, each) => sum + (each.isIdle ? 0 : each.seconds), 0);
  const maxIdleSeconds = workSeconds * MAX_IDLE_SHARE || Infinity;

  const offsets = new Map<number, number>();
  let total = 0;
  for (const { start, seconds, isIdle } of intervals) {
    offsets.set(start, total);
    total += isIdle ? Math.min(seconds, maxIdleSeconds) : seconds;
  }
  return (time) => (offsets.get(time) ?? 0) / (total || 1);
}
