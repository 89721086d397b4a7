import { CircleAlert, X } from "lucide-react";
import { create } from "zustand";

const useToast = create<{ message?: string }>(() => ({}));

/** Show an error until it is dismissed, or something else goes wrong. */
export function reportError(error: Error): void {
  useToast.setState({ message: error.message });
}

export function reportStorageFull(): void {
  reportError(new Error("The browser has no room for these changes. Save before you reload."));
}

export function dismissError(): void {
  useToast.setState({ message: undefined });
}

export function Toast() {
  const { message } = useToast();
  if (!message) return null;
  return (
    <div className="toast" role="alert">
      <CircleAlert />
      <p>{message}</p>
      <button className="button quiet" aria-label="Dismiss" onClick={dismissError}>
        <X />
      </button>
    </div>
  );
}
