/** Unsaved work. It is kept per tab, so it outlives a reload and two tabs never mix theirs. */

import { create } from "zustand";
import { createJSONStorage, persist } from "zustand/middleware";
import { navigate } from "wouter/use-browser-location";
import type { Pipeline } from "../api/types";
import { reportStorageFull } from "../ui/Toast";

/** `revision` is the one that was edited, or 0 if the pipeline has never been saved. */
export type Draft = { pipeline: Pipeline; revision: number; input?: string; creationKey?: string };

export const useDrafts = create<{ drafts: Record<string, Draft> }>()(
  persist(() => ({ drafts: {} }), {
    name: "agentskit.drafts",
    version: 1,
    storage: createJSONStorage(() => sessionStorage),
  }),
);

export const BLANK: Pipeline = { name: "Untitled pipeline", description: "", nodes: [], edges: [] };

export const isUnsaved = (id: string) => id.startsWith("draft-");

/** Keep a draft, or without one, forget it. */
export function setDraft(id: string, draft?: Draft): void {
  const { [id]: _, ...others } = useDrafts.getState().drafts;
  try {
    useDrafts.setState({ drafts: draft ? { ...others, [id]: draft } : others });
  } catch {
    reportStorageFull();
  }
}

/** Open the editor on a pipeline that the server does not have yet. */
export function startDraft(pipeline?: Pipeline, input?: string): void {
  const id = `draft-${Date.now().toString(36)}`;
  if (pipeline) setDraft(id, { pipeline, revision: 0, input });
  navigate(`/pipelines/${id}`);
}

addEventListener("beforeunload", (event) => {
  if (Object.keys(useDrafts.getState().drafts).length) event.preventDefault();
});
