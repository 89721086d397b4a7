import "./library.css";

import { Plus, Workflow } from "lucide-react";
import { Link } from "wouter";
import { api } from "../api/client";
import { usePages } from "../api/useLoad";
import { setDraft, startDraft, useDrafts } from "../editor/drafts";
import { Button } from "../ui/Button";
import { moment, plural } from "../ui/format";
import { PageFrame } from "../ui/PageFrame";
import { Pager } from "../ui/Pager";
import { Empty, Loaded } from "../ui/states";
import { ImportButton } from "./ImportButton";
import { PipelineCard } from "./PipelineCard";

export function PipelinesPage() {
  const pages = usePages((cursor) => api.pipelines({ limit: 24, cursor }));
  const actions = (
    <>
      <ImportButton />
      <Button icon={Plus} look="primary" onClick={startDraft}>
        New pipeline
      </Button>
    </>
  );
  return (
    <PageFrame
      title="Pipelines"
      about="Agents that hand their work to one another."
      actions={actions}
    >
      <Drafts />
      <Loaded from={pages}>
        {({ items, total }) =>
          total === 0 ? (
            <Empty icon={Workflow} title="No saved pipelines yet">
              <p>Draw one, import a file, or begin with one that already works.</p>
              <Link className="button plain" href="/templates">
                Browse templates
              </Link>
            </Empty>
          ) : (
            <div className="cards">
              {items.map((each) => (
                <PipelineCard
                  key={each.id}
                  {...each}
                  facts={`${plural(each.nodeCount, "node")} · ${moment(each.updatedAt)}`}
                  warning="It and its revisions are deleted for good. Its runs stay on the dashboard."
                  onDelete={() => api.delete(each.id, each.revision).finally(pages.reload)}
                />
              ))}
            </div>
          )
        }
      </Loaded>
      <Pager pages={pages} />
    </PageFrame>
  );
}

function Drafts() {
  const drafts = Object.entries(useDrafts().drafts);
  if (drafts.length === 0) return null;
  return (
    <section className="drafts cards" aria-label="Unsaved changes">
      {drafts.map(([id, { pipeline }]) => (
        <PipelineCard
          key={id}
          id={id}
          name={pipeline.name}
          description={pipeline.description}
          facts="Unsaved changes in this tab"
          warning="The unsaved changes are discarded. Anything that was saved stays."
          onDelete={async () => setDraft(id)}
        />
      ))}
    </section>
  );
}
