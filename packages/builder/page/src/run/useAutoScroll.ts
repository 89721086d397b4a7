import { useEffect } from "react";
import { getCard, showCard } from "./AgentCard";
import { useRun } from "./store";

/** The first node that is running, unless another waits for a decision. */
function getStreamingId(): string | undefined {
  const agents = [...useRun.getState().agents.values()];
  if (agents.some(({ status }) => status === "paused")) return undefined;
  return agents.find(({ status }) => status === "running")?.agentId;
}

/** Keep the streaming node's card in view, except while the user has scrolled away or is typing. */
export function useAutoScroll(runId?: string): void {
  useEffect(() => {
    const panel = document.querySelector(".panel");
    if (!runId || !panel) return;
    const controller = new AbortController();
    const options = { signal: controller.signal, passive: true };
    let isFollowing = true;
    let frameId = 0;

    function followStream() {
      const id = isFollowing && getStreamingId();
      if (id) showCard(id);
      frameId = 0;
    }

    function updateFollowing() {
      const id = getStreamingId();
      const box = id && getCard(id)?.getBoundingClientRect();
      const { top, bottom } = panel!.getBoundingClientRect();
      isFollowing = !box || (box.bottom > top && box.bottom <= bottom);
    }

    for (const type of ["wheel", "touchmove", "input"])
      panel.addEventListener(type, () => (isFollowing = false), options);
    panel.addEventListener("scrollend", updateFollowing, options);
    const scheduleScroll = () => void (frameId ||= requestAnimationFrame(followStream));
    const unsubscribe = useRun.subscribe(scheduleScroll);
    scheduleScroll();
    return () => {
      controller.abort();
      unsubscribe();
      cancelAnimationFrame(frameId);
    };
  }, [runId]);
}
