/** The pipeline that is being edited, and its undo history. */

import { create } from "zustand";
import { toGraph, toPipeline, type Graph } from "../canvas/graph";
import { setStoredText } from "../ui/storedText";
import { BLANK, setDraft } from "./drafts";

const UNDO_STEPS = 200;

type Editor = {
  /** The pipeline's id or a draft's, or "" while none is open. */
  id: string;
  revision: number;
  graph: Graph;
  /** The graph as the JSON of a pipeline, now and when it was last loaded or saved. */
  json: string;
  savedJson: string;
  past: Graph[];
  future: Graph[];
  /** Names the edit that is going on, such as a drag. It makes one undo step. */
  gesture?: string;
  /** Someone else's change: the revision that they saved, or null if they deleted the pipeline. */
  conflict?: { revision: number | null };
  /** The idempotency key of a first save that has not been confirmed. */
  creationKey?: string;
  input: string;
  panel: "configure" | "run";
};

export const useEditor = create<Editor>(() => ({
  id: "",
  revision: 0,
  graph: toGraph(BLANK),
  json: "",
  savedJson: "",
  past: [],
  future: [],
  input: "",
  panel: "configure",
}));

export const jsonOf = (graph: Graph) => JSON.stringify(toPipeline(graph));
const isDragging = (graph: Graph) => graph.nodes.some((node) => node.dragging);
export const isChanged = (editor: Editor) => editor.json !== editor.savedJson || !!editor.conflict;
export const getInputKey = (id: string) => `input ${id}`;

export function setInput(input: string): void {
  useEditor.setState({ input });
  setStoredText(getInputKey(useEditor.getState().id), input || undefined);
}

/** Change the graph, as one undo step together with the edits just before of the same `gesture`. */
export function edit(change: (graph: Graph) => Partial<Graph>, gesture?: string): void {
  const { graph, past, gesture: last } = useEditor.getState();
  const goesOn = gesture !== undefined && gesture === last;
  show(
    { ...graph, ...change(graph) },
    { past: goesOn ? past : [...past.slice(1 - UNDO_STEPS), graph], future: [], gesture },
  );
}

export function endGesture(): void {
  useEditor.setState({ gesture: undefined });
}

/** Change what is no part of the pipeline, such as the selection. */
export function adjust(change: (graph: Graph) => Partial<Graph>): void {
  useEditor.setState(({ graph }) => ({ graph: { ...graph, ...change(graph) } }));
}

export function undo(): void {
  const { graph, past, future } = useEditor.getState();
  const earlier = past.at(-1);
  if (earlier && !isDragging(graph))
    show(earlier, { past: past.slice(0, -1), future: [graph, ...future], gesture: undefined });
}

export function redo(): void {
  const { graph, past, future } = useEditor.getState();
  const [later, ...rest] = future;
  if (later && !isDragging(graph))
    show(later, { past: [...past, graph], future: rest, gesture: undefined });
}

function show(graph: Graph, history: Pick<Editor, "past" | "future" | "gesture">): void {
  useEditor.setState({ graph, ...history });
  if (isDragging(graph)) return; // The rest can wait for the drop.
  useEditor.setState({ json: jsonOf(graph) });
  keepDraft();
}

export function keepDraft(): void {
  const editor = useEditor.getState();
  const { id, graph, revision, input, creationKey } = editor;
  setDraft(
    id,
    isChanged(editor) ? { pipeline: toPipeline(graph), revision, input, creationKey } : undefined,
  );
}
