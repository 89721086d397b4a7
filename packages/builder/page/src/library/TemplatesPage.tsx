import { api } from "../api/client";
import type { Template } from "../api/types";
import { useLoad } from "../api/useLoad";
import { startDraft } from "../editor/drafts";
import { PageFrame } from "../ui/PageFrame";
import { Loaded } from "../ui/states";
import { Thumbnail } from "./Thumbnail";

export function TemplatesPage() {
  return (
    <PageFrame title="Templates" about="Each runs on any model, and comes with an input to try.">
      <Loaded from={useLoad(api.templates, [])}>
        {(templates) => (
          <div className="cards">
            {templates.map((template) => (
              <TemplateCard key={template.id} {...template} />
            ))}
          </div>
        )}
      </Loaded>
    </PageFrame>
  );
}

function TemplateCard({ name, description, pipeline, exampleInput }: Template) {
  return (
    <article className="card">
      <Thumbnail pipeline={pipeline} />
      <h2>
        <button className="cover" onClick={() => startDraft(pipeline, exampleInput)}>
          {name}
        </button>
      </h2>
      <p className="muted">{description}</p>
    </article>
  );
}
