import { useEffect, useState } from "react";

/** Whether the component was mounted, or `value` changed, within the last `durationMs`. */
export function useRecentChange(value: string, durationMs: number): boolean {
  const [stableValue, setStableValue] = useState<string>();
  useEffect(() => {
    setStableValue(undefined);
    const timer = setTimeout(() => setStableValue(value), durationMs);
    return () => clearTimeout(timer);
  }, [value, durationMs]);
  return stableValue !== value;
}
