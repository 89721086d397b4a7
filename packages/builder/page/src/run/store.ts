/** The one run that is being watched. */

import { useLayoutEffect, useMemo } from "react";
import { create } from "zustand";
import { api } from "../api/client";
import { follow } from "../api/events";
import type { Execution, RunEvent, Step } from "../api/types";
import { useLoad, type Load } from "../api/useLoad";
import { isSameStep } from "../canvas/comparison";
import { advance, runOf, type Progress, type Run } from "./progress";

export const useRun = create<Run & { connected: boolean }>(() => ({
  agents: new Map(),
  connected: true,
}));

const listener = {
  onEvents: (events: RunEvent[]) => useRun.setState((run) => advance(run, events)),
  onConnection: (connected: boolean) => useRun.setState({ connected }),
};

/** Keep `useRun` up to date with an execution. What is returned is the execution as first read. */
export function useWatch(id: string | null): Load<Execution> {
  const load = useLoad(async () => (id ? api.execution(id) : undefined), [id]);
  const execution = load.data;
  useLayoutEffect(() => {
    if (!execution) return;
    const watching = new AbortController();
    useRun.setState(runOf(execution));
    follow(execution.id, listener, watching.signal);
    return () => {
      watching.abort();
      useRun.setState(useRun.getInitialState(), true);
    };
  }, [execution]);
  return load;
}

/** The progress of `step` in the watched run, unless that run executed another definition of it. */
export function useProgress(step: Step): Progress | undefined {
  const executedSteps = useRun((run) => run.execution?.pipeline.nodes);
  const wasExecuted = useMemo(
    () => executedSteps?.some((each) => each.id === step.id && isSameStep(each, step)),
    [executedSteps, step],
  );
  return useRun((run) => (wasExecuted ? run.agents.get(step.id) : undefined));
}
