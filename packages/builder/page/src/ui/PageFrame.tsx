import type { ReactNode } from "react";

type Props = { title: string; about: string; actions?: ReactNode; children: ReactNode };

export function PageFrame({ title, about, actions, children }: Props) {
  return (
    <div className="page">
      <title>{`${title} · AgentsKit`}</title>
      <header className="row spread wrap">
        <div>
          <h1>{title}</h1>
          <p className="muted">{about}</p>
        </div>
        <div className="row wrap">{actions}</div>
      </header>
      {children}
    </div>
  );
}
