/** Moving the editor's pipeline to and from the server. */

import { navigate } from "wouter/use-browser-location";
import { api } from "../api/client";
import { ApiError, createRequestId } from "../api/http";
import type { Saved } from "../api/types";
import { toGraph } from "../canvas/graph";
import { getStoredText, setStoredText } from "../ui/storedText";
import { dismissError } from "../ui/Toast";
import { BLANK, isUnsaved, setDraft, useDrafts } from "./drafts";
import { replaceWith } from "./edits";
import { getInputKey, isChanged, jsonOf, keepDraft, useEditor } from "./store";

/** The editor's state for a pipeline, with this tab's unsaved changes if it has any. */
export async function load(id: string) {
  const draft = useDrafts.getState().drafts[id];
  const saved = isUnsaved(id)
    ? undefined
    : await api.pipeline(id).catch((error: ApiError) => {
        if (!draft || error.status !== 404) throw error; // A draft outlives a deletion.
      });
  const savedGraph = toGraph(saved ?? BLANK);
  const graph = draft ? toGraph(draft.pipeline) : savedGraph;
  const revision = (draft ?? saved)?.revision ?? 0;
  const isStale = revision > 0 && revision !== saved?.revision;
  return {
    ...useEditor.getInitialState(),
    id,
    graph,
    revision,
    json: jsonOf(graph),
    savedJson: jsonOf(savedGraph),
    conflict: isStale ? { revision: saved?.revision ?? null } : undefined,
    creationKey: draft?.creationKey,
    input: getStoredText(getInputKey(id)) ?? draft?.input ?? "",
  };
}

let lastSave: Promise<unknown> = Promise.resolve();
/** The id that each draft got from its first save, for the saves queued behind that one. */
const assignedIds = new Map<string, string>();

/**
 * Save, and return the pipeline's id. After a conflict there is none, and the draft stays.
 *
 * `baseRevision` is the revision to replace, or 0 for a new pipeline. Saves run in order.
 */
export function save(baseRevision?: number): Promise<string | undefined> {
  const { id } = useEditor.getState();
  const result = lastSave.then(() =>
    isOpen(id) || isOpen(assignedIds.get(id)) ? sendDraft(baseRevision) : undefined,
  );
  lastSave = result.catch(() => {});
  return result;
}

const isOpen = (id?: string) => useEditor.getState().id === id;
const isConflict = (error: unknown): error is ApiError =>
  error instanceof ApiError && [404, 409].includes(error.status);

async function sendDraft(baseRevision?: number): Promise<string | undefined> {
  const editor = useEditor.getState();
  const { id, json } = editor;
  const revision = baseRevision ?? editor.revision;
  try {
    if (baseRevision === undefined && revision && !isChanged(editor)) {
      const latest = await api.pipeline(id); // Another tab may have replaced or deleted it.
      if (latest.revision !== revision) throw new ApiError("", 409, [], latest.revision);
      return isOpen(id) ? id : undefined;
    }
    const saved = await (revision ? api.update(id, JSON.parse(json), revision) : create(id, json));
    dismissError();
    return recordSave(id, json, saved);
  } catch (error) {
    if (!isConflict(error) || !isOpen(id)) throw error;
    showConflict(error.revision);
    return undefined;
  }
}

/** The server has the pipeline at `revision`, or has deleted it. The draft stays. */
export function showConflict(revision: number | null): void {
  useEditor.setState({ conflict: { revision } });
  keepDraft();
}

/** Create the pipeline. The key is kept until that succeeds, so a retry creates no second one. */
async function create(id: string, json: string): Promise<Saved> {
  const previousKey = useEditor.getState().creationKey;
  const creationKey = previousKey ?? createRequestId();
  useEditor.setState({ creationKey });
  keepDraft();
  try {
    return await api.create(JSON.parse(json), creationKey);
  } catch (error) {
    if (!previousKey || !isConflict(error) || !isOpen(id)) throw error;
    // What the earlier attempt created has since been changed or deleted.
    useEditor.setState({ creationKey: undefined });
    return create(id, json);
  }
}

/** Note that `json` is stored as `saved`. Edits made meanwhile stay a draft, even out of view. */
function recordSave(id: string, json: string, saved: Saved): string | undefined {
  const { revision } = saved;
  const draft = useDrafts.getState().drafts[id];
  setDraft(id);
  if (saved.id !== id) {
    assignedIds.set(id, saved.id);
    setStoredText(getInputKey(saved.id), getStoredText(getInputKey(id)) ?? draft?.input);
    setStoredText(getInputKey(id));
  }
  if (!isOpen(id)) {
    if (draft && JSON.stringify(draft.pipeline) !== json)
      setDraft(saved.id, { pipeline: draft.pipeline, revision });
    return undefined;
  }
  useEditor.setState({
    id: saved.id,
    revision,
    savedJson: json,
    conflict: undefined,
    creationKey: undefined,
  });
  keepDraft();
  if (saved.id !== id) navigate(`/pipelines/${saved.id}`, { replace: true });
  return saved.id;
}

/** Show the server's latest revision. Undo brings the draft back. */
export async function loadLatest(): Promise<void> {
  const latest = await api.pipeline(useEditor.getState().id);
  if (!isOpen(latest.id)) return;
  useEditor.setState({
    revision: latest.revision,
    savedJson: jsonOf(toGraph(latest)),
    conflict: undefined,
  });
  replaceWith(latest);
}
