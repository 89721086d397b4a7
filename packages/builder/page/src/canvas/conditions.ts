import type { Condition } from "../api/types";
import { plural } from "../ui/format";
import type { EdgeData } from "./graph";

export const OPERATORS: Record<Condition["op"], string> = {
  contains: "contains",
  notContains: "does not contain",
  equals: "is",
  notEquals: "is not",
  startsWith: "starts with",
  greaterThan: "is above",
  lessThan: "is below",
  otherwise: "otherwise",
};

/** An edge's label, or "" if it has neither a condition nor a loop. */
export function describeEdge({ condition, loop }: EdgeData = {}): string {
  const limit = loop && `${condition ? "up to " : ""}${plural(loop.maxIterations, "time")}`;
  return [condition && describeCondition(condition), limit].filter(Boolean).join(", ");
}

function describeCondition({ op, field, value }: Condition): string {
  return op === "otherwise" ? op : [field, OPERATORS[op], value].filter(Boolean).join(" ");
}
