import { Check, Copy } from "lucide-react";
import { useState } from "react";
import { Button } from "./Button";

export function CopyButton({ text }: { text: string }) {
  const [copied, setCopied] = useState<string>();
  if (!window.isSecureContext) return null; // There is no clipboard over plain HTTP.
  const copy = () => navigator.clipboard.writeText(text).then(() => setCopied(text));
  return <Button icon={copied === text ? Check : Copy} label="Copy" onClick={copy} />;
}
