// The theme follows the system until the user picks the other one.

import { findElement } from "./dom.js";

const STORAGE_KEY = "ak-theme-v1";
const { dataset } = document.documentElement;

dataset.akTheme = localStorage.getItem(STORAGE_KEY) ?? "";
findElement("theme-toggle").onclick = () => {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (dataset.akTheme || system) === "dark" ? "light" : "dark";
  dataset.akTheme = next === system ? "" : next;
  localStorage.setItem(STORAGE_KEY, dataset.akTheme);
};
