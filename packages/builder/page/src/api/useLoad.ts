import { useEffect, useState } from "react";
import { navigate, useHistoryState } from "wouter/use-browser-location";

export type Load<T> = { data?: T; error?: Error; reload(): void };

/** What `load` gives, asked again when `inputs` change. The last answer stays until the next. */
export function useLoad<T>(
  load: () => Promise<T | undefined>,
  inputs: unknown[],
  refreshMs?: number,
): Load<T> {
  const [state, setState] = useState<{ data?: T; error?: Error }>({});
  const [round, setRound] = useState(0);

  useEffect(() => {
    let wanted = true;
    let timer: number | undefined;
    async function ask() {
      const next = await load().then(
        (data) => ({ data }),
        (error: Error) => ({ error }),
      );
      if (!wanted) return;
      setState(next);
      if (refreshMs) timer = setTimeout(refresh, refreshMs);
    }
    function refresh() {
      if (document.hidden) timer = setTimeout(refresh, refreshMs);
      else void ask();
    }
    void ask();
    return () => {
      wanted = false;
      clearTimeout(timer);
    };
  }, [...inputs, round, refreshMs]);

  return { ...state, reload: () => setRound((n) => n + 1) };
}

type Cursor = number | string;
export type Pages<Data> = Load<Data> & { newer?: () => void; older?: () => void };

/**
 * One page of a list at a time. Its cursors are in the history entry, so that Back and a reload keep
 * the page. A change of the URL or of `listKey` starts again at the newest.
 */
export function usePages<Data extends { nextCursor: Cursor | null }>(
  load: (cursor?: Cursor) => Promise<Data>,
  refreshMs?: number,
  listKey = "",
): Pages<Data> {
  const state = useHistoryState<{ listKey: string; cursors: Cursor[] } | null>();
  const cursors = state?.listKey === listKey ? state.cursors : [];
  const setCursors = (cursors: Cursor[]) =>
    navigate(location.href, { replace: true, state: { listKey, cursors } });
  const cursor = cursors.at(-1);
  const page = useLoad(() => load(cursor), [cursor, listKey], refreshMs);
  const next = page.data?.nextCursor;
  return {
    ...page,
    newer: cursors.length ? () => setCursors(cursors.slice(0, -1)) : undefined,
    older: next != null ? () => setCursors([...new Set([...cursors, next])]) : undefined,
  };
}
