import { mountApp } from "./ui/mountApp";
import { App } from "./App";
import { loadRenderer } from "./ui/Markdown";

loadRenderer();
mountApp(<App />);
