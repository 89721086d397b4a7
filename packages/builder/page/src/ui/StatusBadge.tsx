import {
  Ban,
  Check,
  CircleHelp,
  Clock,
  CircleDashed,
  CornerDownRight,
  Hand,
  LoaderCircle,
  Square,
  UserX,
  X,
  ZapOff,
} from "lucide-react";

const LOOKS = {
  pending: [CircleDashed, "Pending"],
  running: [LoaderCircle, "Running"],
  paused: [Hand, "Paused"],
  completed: [Check, "Completed"],
  failed: [X, "Failed"],
  denied: [UserX, "Denied"],
  cancelled: [Square, "Cancelled"],
  skipped: [CornerDownRight, "Skipped"],
  blocked: [Ban, "Blocked"],
  queued: [Clock, "Queued"],
  waiting: [Clock, "Waiting"],
  approved: [Check, "Approved"],
  crashed: [ZapOff, "Crashed"],
  interrupted: [ZapOff, "Interrupted"],
  unknown: [CircleHelp, "Outcome unknown"],
} as const;

export type BadgeStatus = keyof typeof LOOKS;

export const statusName = (status: BadgeStatus) => LOOKS[status][1];

/** The API reports a denial as the status "failed", with `denied`. */
export function StatusBadge(props: { status: BadgeStatus; denied?: boolean }) {
  const status = props.denied ? "denied" : props.status;
  const [Icon, name] = LOOKS[status];
  return (
    <span className="badge" data-status={status}>
      <Icon />
      {name}
    </span>
  );
}
