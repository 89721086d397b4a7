import {
  ArrowRightLeft,
  BookOpen,
  Bot,
  Hand,
  Info,
  MessageSquare,
  Sparkles,
  SquareFunction,
  Timer,
  Undo2,
  Wrench,
} from "lucide-react";
import type { Row } from "./types";

const ICONS = {
  input: MessageSquare,
  model: Sparkles,
  tool: Wrench,
  step: SquareFunction,
  child: Bot,
  approval: Hand,
  wait: Timer,
  retrieval: BookOpen,
  handoff: ArrowRightLeft,
  undo: Undo2,
  note: Info,
};

export function KindIcon({ kind }: Pick<Row, "kind">) {
  const Icon = ICONS[kind];
  return (
    <span className="emblem" data-step-kind={kind} role="img" aria-label={kind} title={kind}>
      <Icon />
    </span>
  );
}
