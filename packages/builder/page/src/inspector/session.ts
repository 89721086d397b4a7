import { createContext, use } from "react";
import { setStoredText, useStoredText } from "../ui/storedText";
import type { Session } from "./types";

/** Stands in until the session has loaded, so that a view's own request need not wait for it. */
export const UNKNOWN_SESSION: Session = { userId: null, names: [] };
export const SessionContext = createContext(UNKNOWN_SESSION);

/** Unsent text, which survives a reload and belongs to the signed-in user. */
export function useDraft(...keys: string[]): [string | undefined, (text?: string) => void] {
  const key = JSON.stringify([use(SessionContext).userId, ...keys]);
  return [useStoredText(key), (text) => setStoredText(key, text)];
}
