import { useReactFlow } from "@xyflow/react";
import { Bot, Network, UserCheck } from "lucide-react";
import { memo, useRef } from "react";
import { FIT } from "../canvas/Canvas";
import { NODE_SIZE } from "../canvas/layout";
import { Button } from "../ui/Button";
import { addStep, arrange } from "./edits";
import { focusName } from "./focus";

export const Palette = memo(function Palette() {
  const { fitView, screenToFlowPosition } = useReactFlow();
  const palette = useRef<HTMLDivElement>(null);

  function add(kind: "agent" | "approval") {
    const canvas = palette.current!.parentElement!.getBoundingClientRect();
    const place = screenToFlowPosition({
      x: canvas.x + canvas.width / 3,
      y: canvas.y + canvas.height / 4,
    });
    const node = addStep(kind, place);
    const lowestInView = screenToFlowPosition({ x: 0, y: canvas.bottom }).y - NODE_SIZE.height;
    if (node.position.y > lowestInView) void fitView(FIT);
    focusName();
  }

  function arrangeAndFit() {
    arrange();
    void fitView(FIT);
  }

  return (
    <div ref={palette} className="palette floating">
      <Button icon={Bot} look="quiet" onClick={() => add("agent")}>
        Add agent
      </Button>
      <Button icon={UserCheck} look="quiet" onClick={() => add("approval")}>
        Add approval
      </Button>
      <Button icon={Network} look="quiet" onClick={arrangeAndFit}>
        Arrange
      </Button>
    </div>
  );
});
