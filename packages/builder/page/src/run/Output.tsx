import { Maximize2 } from "lucide-react";
import { useState } from "react";
import { Button } from "../ui/Button";
import { CopyButton } from "../ui/CopyButton";
import { Dialog } from "../ui/Dialog";
import { Markdown } from "../ui/Markdown";

/** Show as much of the output as fits, from its start. */
function scrollIntoView(output: HTMLElement | null) {
  for (const each of [output, output?.firstElementChild])
    each?.scrollIntoView({ block: "nearest" });
}

/** A run's answer, at its full height. It can be opened wider than the side panel. */
export function Output({ text }: { text: string }) {
  const [isExpanded, setExpanded] = useState(false);
  return (
    <section ref={scrollIntoView} className="output" aria-label="Output">
      <header className="row">
        <h3 className="grow">Output</h3>
        <CopyButton text={text} />
        <Button icon={Maximize2} label="Expand" onClick={() => setExpanded(true)} />
      </header>
      <Markdown text={text || "The run gave no text."} />
      {isExpanded && (
        <Dialog title="Output" wide onClose={() => setExpanded(false)}>
          <Markdown text={text} />
        </Dialog>
      )}
    </section>
  );
}
