import { Download } from "lucide-react";
import { useState } from "react";
import { api } from "../api/client";
import type { Format } from "../api/types";
import { useLoad } from "../api/useLoad";
import { Button } from "../ui/Button";
import { Choice } from "../ui/Choice";
import { CopyButton } from "../ui/CopyButton";
import { Dialog } from "../ui/Dialog";
import { downloadFile } from "../ui/downloadFile";
import { Loaded } from "../ui/states";
import { useEditor } from "./store";

const FORMATS: [Format, string][] = [
  ["yaml", "YAML"],
  ["python", "Python"],
  ["json", "JSON"],
];

export function ExportDialog({ onClose }: { onClose(): void }) {
  const json = useEditor((editor) => editor.json);
  const [format, setFormat] = useState<Format>("yaml");
  const file = useLoad(() => api.export(JSON.parse(json), format), [json, format]);
  return (
    <Dialog title="Export" wide onClose={onClose}>
      <Choice label="Format" options={FORMATS} value={format} onChange={setFormat} />
      <Loaded from={file}>
        {({ name, text }) => (
          <>
            <pre className="listing" tabIndex={0}>
              {text}
            </pre>
            <div className="row end wrap">
              <code className="muted command">
                {name.endsWith(".py") ? "python" : "agentskit flow run"} {name} "Your input"
              </code>
              <CopyButton text={text} />
              <Button
                icon={Download}
                look="primary"
                onClick={() => downloadFile(name, new Blob([text]))}
              >
                Download
              </Button>
            </div>
          </>
        )}
      </Loaded>
    </Dialog>
  );
}
