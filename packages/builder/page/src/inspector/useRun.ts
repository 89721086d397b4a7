import { useRef, useState } from "react";
import { ApiError } from "../api/http";
import { useLoad, type Load } from "../api/useLoad";
import { api, useActionCount } from "./api";
import type { Run } from "./types";

const ACTIVE_REFRESH_MS = 500;
const IDLE_REFRESH_MS = 2000;

/** A run, kept current. Each poll fetches only the rows that may have changed. */
export function useRun(id: string): Load<Run> {
  const latest = useRef<Run>(undefined);

  async function loadRun(): Promise<Run> {
    const previous = latest.current;
    let run = await api.getRun(id, previous?.finalCount);
    // The run was deleted, and another has taken its id.
    if (run.offset && run.createdAt !== previous?.createdAt) run = await api.getRun(id, 0);
    return { ...run, rows: [...(previous?.rows.slice(0, run.offset) ?? []), ...run.rows] };
  }

  const [isActive, setActive] = useState(false);
  const load = useLoad(loadRun, [useActionCount()], isActive ? ACTIVE_REFRESH_MS : IDLE_REFRESH_MS);
  // The last state stays on screen through an outage, but not once access to the run is refused.
  const status = load.error instanceof ApiError ? load.error.status : 0;
  latest.current = status >= 400 && status < 500 ? undefined : (load.data ?? latest.current);
  // The change of interval also fetches at once the prices that a long run's first response lacks.
  const { status: runStatus, finalCount } = latest.current ?? {};
  if (isActive !== (runStatus === "running" || finalCount === 0)) setActive(!isActive);
  return { ...load, data: latest.current };
}
