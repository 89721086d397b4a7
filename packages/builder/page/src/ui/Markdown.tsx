import { useEffect, useLayoutEffect, useRef } from "react";
import { create } from "zustand";
import { ROOT_URL } from "../api/http";

type Renderer = { renderMarkdown(parent: HTMLElement, text: string): void };

/** The server takes this bundle from agentskit-web, so every page renders Markdown alike. */
const RENDERER_URL = `${ROOT_URL}markdown/markdown.js`;

const useRenderer = create<Partial<Renderer>>(() => ({}));

let rendererImport: Promise<void> | undefined;

/** The renderer is large, so a view without Markdown does not wait for it. */
export function loadRenderer(): void {
  rendererImport ??= import(/* @vite-ignore */ RENDERER_URL).then(
    ({ renderMarkdown }: Renderer) => useRenderer.setState({ renderMarkdown }),
    () => console.warn("Markdown is shown as plain text: agentskit-web was built without Node.js."),
  );
}

/** `text` as Markdown, or as plain text while the renderer is unavailable. */
export function Markdown({ text }: { text: string }) {
  const { renderMarkdown } = useRenderer();
  const container = useRef<HTMLDivElement>(null);
  useEffect(loadRenderer, []);
  useLayoutEffect(() => renderMarkdown?.(container.current!, text), [renderMarkdown, text]);
  return renderMarkdown ? <div ref={container} /> : <p className="text">{text}</p>;
}
