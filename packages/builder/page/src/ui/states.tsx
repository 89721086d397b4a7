import { CircleAlert, LoaderCircle, type LucideIcon } from "lucide-react";
import type { ReactNode } from "react";
import type { Load } from "../api/useLoad";
import { Button } from "./Button";

type EmptyProps = { icon: LucideIcon; title: string; children?: ReactNode };

export function Empty({ icon: Icon, title, children }: EmptyProps) {
  return (
    <div className="empty">
      <span className="emblem">
        <Icon />
      </span>
      <h2>{title}</h2>
      {children}
    </div>
  );
}

export function Loading() {
  return (
    <div className="empty loading" role="status" aria-label="Loading">
      <LoaderCircle className="spin" />
    </div>
  );
}

export function Failure({ error, retry }: { error: Error; retry(): void }) {
  return (
    <div className="failure" role="alert">
      <Empty icon={CircleAlert} title="This could not be shown">
        <p>{error.message}</p>
        <Button onClick={retry}>Try again</Button>
      </Empty>
    </div>
  );
}

/** `children` once there is data for them, and until then a spinner or the reason why not. */
export function Loaded<T>({ from, children }: { from: Load<T>; children(data: T): ReactNode }) {
  if (from.error) return <Failure error={from.error} retry={from.reload} />;
  return from.data === undefined ? <Loading /> : children(from.data);
}
