import { Upload } from "lucide-react";
import { useRef, type ChangeEvent } from "react";
import { api } from "../api/client";
import { startDraft } from "../editor/drafts";
import { Button } from "../ui/Button";
import { dismissError, reportError } from "../ui/Toast";

const MAX_BYTES = 8 * 1024 * 1024;
const UNDRAWABLE = ["duplicate_id", "dangling_edge"];

export function ImportButton() {
  const picker = useRef<HTMLInputElement>(null);

  function onPicked({ target }: ChangeEvent<HTMLInputElement>) {
    const file = target.files?.[0];
    target.value = ""; // Otherwise picking the same file again would do nothing.
    if (!file) return;
    open(file).then(dismissError, (error: Error) =>
      reportError(new Error(`${file.name} was not imported. ${error.message}`)),
    );
  }

  return (
    <>
      <Button icon={Upload} onClick={() => picker.current?.click()}>
        Import
      </Button>
      <input ref={picker} type="file" accept=".yaml,.yml,.json" hidden onChange={onPicked} />
    </>
  );
}

/** Open a file as a draft. Problems that the canvas can show are left to be fixed there. */
async function open(file: File): Promise<void> {
  if (file.size > MAX_BYTES) throw new Error("It is larger than 8 MB.");
  const { pipeline, problems } = await api.import(decode(await file.arrayBuffer()));
  const fatal = problems.find(({ code }) => UNDRAWABLE.includes(code));
  if (fatal) throw new Error(fatal.message);
  startDraft(pipeline);
}

function decode(bytes: ArrayBuffer): string {
  try {
    return new TextDecoder("utf-8", { fatal: true }).decode(bytes);
  } catch {
    throw new Error("It is not UTF-8 text. Save it as UTF-8.");
  }
}
