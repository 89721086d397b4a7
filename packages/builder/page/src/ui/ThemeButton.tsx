import { Monitor, Moon, Sun } from "lucide-react";
import { useLayoutEffect } from "react";
import { create } from "zustand";
import { persist } from "zustand/middleware";
import { Button } from "./Button";

const THEMES = {
  system: { icon: Monitor, next: "dark" },
  dark: { icon: Moon, next: "light" },
  light: { icon: Sun, next: "system" },
} as const;

const useTheme = create<{ theme: keyof typeof THEMES }>()(
  persist(() => ({ theme: "system" as keyof typeof THEMES }), {
    name: "agentskit.theme",
    version: 1,
  }),
);

export function ThemeButton() {
  const { theme } = useTheme();
  const { icon, next } = THEMES[theme];
  useLayoutEffect(() => {
    document.documentElement.dataset.theme = theme;
  }, [theme]);
  return (
    <Button
      repeatable
      icon={icon}
      label={`Theme: ${theme}`}
      onClick={() => useTheme.setState({ theme: next })}
    />
  );
}
