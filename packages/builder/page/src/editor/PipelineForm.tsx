import { api } from "../api/client";
import { usePages } from "../api/useLoad";
import { Field } from "../ui/Field";
import { moment, plural } from "../ui/format";
import { Pager } from "../ui/Pager";
import { Loaded } from "../ui/states";
import { replaceWith } from "./edits";
import { ReplaceButton } from "./ReplaceButton";
import { edit, useEditor } from "./store";

export function PipelineForm() {
  const description = useEditor((editor) => editor.graph.description);
  const id = useEditor((editor) => editor.id);
  const revision = useEditor((editor) => editor.revision);
  return (
    <>
      <h2>Pipeline</h2>
      <p className="muted">Select a node or a connection to configure it.</p>
      <Field label="Description">
        <textarea
          value={description}
          onChange={({ target }) => edit(() => ({ description: target.value }), "description")}
        />
      </Field>
      {revision > 0 && <Revisions key={id} id={id} latestRevision={revision} />}
    </>
  );
}

function Revisions({ id, latestRevision }: { id: string; latestRevision: number }) {
  const pages = usePages(
    (cursor) => api.revisions(id, { limit: 8, cursor }),
    undefined,
    `${id} ${latestRevision}`,
  );

  async function restore(revision: number) {
    const earlier = await api.revision(id, revision);
    if (useEditor.getState().id === id) replaceWith(earlier);
  }

  return (
    <section className="stack">
      <h3>Revisions</h3>
      <Loaded from={pages}>
        {({ items }) =>
          items.map(({ revision, nodeCount, updatedAt }) => (
            <div key={revision} className="row">
              <p className="grow">
                Revision {revision}
                <small>
                  {moment(updatedAt)} · {plural(nodeCount, "node")}
                </small>
              </p>
              <ReplaceButton
                aria-label={`Restore revision ${revision}`}
                onReplace={() => restore(revision)}
              >
                Restore
              </ReplaceButton>
            </div>
          ))
        }
      </Loaded>
      <Pager pages={pages} />
    </section>
  );
}
