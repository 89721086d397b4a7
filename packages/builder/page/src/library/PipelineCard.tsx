import { Workflow } from "lucide-react";
import { Link } from "wouter";
import { DeleteButton } from "../ui/DeleteButton";

type Props = {
  id: string;
  name: string;
  description: string;
  facts: string;
  /** What deleting would do. */
  warning: string;
  onDelete(): Promise<unknown>;
};

export function PipelineCard({ id, name, description, facts, warning, onDelete }: Props) {
  return (
    <article className="card">
      <header className="row">
        <span className="emblem">
          <Workflow />
        </span>
        <h2 className="clip grow">
          <Link className="cover" href={`/pipelines/${id}`}>
            {name || "Untitled pipeline"}
          </Link>
        </h2>
        <DeleteButton what={name} warning={warning} onDelete={onDelete} />
      </header>
      <p className="muted">{description || "No description"}</p>
      <small>{facts}</small>
    </article>
  );
}
