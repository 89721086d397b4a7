/** Text that was typed but not yet submitted. It is kept per tab, across views and reloads. */

import { create } from "zustand";
import { createJSONStorage, persist } from "zustand/middleware";
import { reportStorageFull } from "./Toast";

const useTexts = create<{ texts: Record<string, string> }>()(
  persist(() => ({ texts: {} }), {
    name: "agentskit.fields",
    version: 1,
    storage: createJSONStorage(() => sessionStorage),
  }),
);

export const useStoredText = (key: string) => useTexts(({ texts }) => texts[key]);
export const getStoredText = (key: string) => useTexts.getState().texts[key];

/** Store `text` under `key`, or without one, delete the entry. */
export function setStoredText(key: string, text?: string): void {
  const { [key]: _, ...others } = useTexts.getState().texts;
  try {
    useTexts.setState({ texts: text === undefined ? others : { ...others, [key]: text } });
  } catch {
    reportStorageFull();
  }
}
