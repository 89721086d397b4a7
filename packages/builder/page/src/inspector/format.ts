import { duration, moment } from "../ui/format";
import type { Argument, Row, RunSummary } from "./types";

const relativeFormat = new Intl.RelativeTimeFormat("en", { style: "short" });
const preciseFormat = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
});
const MAX_UNIX_TIME = 8.64e12; // A later `Date` is invalid.

export const formatSeconds = (seconds: number) => duration(Math.max(0, seconds) * 1000);
export const formatTime = (time: number) =>
  preciseFormat.format(Math.min(time, MAX_UNIX_TIME) * 1000);
export const getRunName = (run: RunSummary) => run.name || `Unnamed ${run.kind || "run"}`;

export function formatAge(time: number): string {
  const minutes = Math.floor((Date.now() / 1000 - time) / 60);
  if (minutes < 1) return "just now";
  if (minutes < 60) return relativeFormat.format(-minutes, "minute");
  if (minutes < 24 * 60) return relativeFormat.format(-Math.floor(minutes / 60), "hour");
  return moment(time * 1000);
}

/** A step that was interrupted has no end, and one that is under way lasts until `now`. */
export function getEndTime(row: Row, now: number): number | undefined {
  return row.end ?? (row.status === "running" || row.status === "waiting" ? now : undefined);
}

/** The `values` of `<Arguments>`. */
export function getArgumentTexts(items: Argument[]): Record<string, string> {
  return Object.fromEntries(items.map(({ name, text }) => [name, text]));
}
