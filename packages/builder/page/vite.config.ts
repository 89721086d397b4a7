import react from "@vitejs/plugin-react";
import { defineConfig } from "vite";

export default defineConfig({
  plugins: [react()],
  base: "./",
  // The builder's page is served at every depth of its routes, and the inspector's under any prefix.
  experimental: {
    renderBuiltUrl: (file, { hostId }) =>
      hostId === "index.html" ? `/${file}` : { relative: true },
  },
  build: {
    outDir: "../src/agentskit/builder/static",
    emptyOutDir: true,
    license: { fileName: "licenses.txt" },
    cssTarget: ["chrome123", "firefox125", "safari17.5"], // These have light-dark() and popovers.
    chunkSizeWarningLimit: 700,
    rolldownOptions: {
      input: ["index.html", "inspector.html"],
      // React Flow has a directive that is meant for React's compiler, which we do not run.
      checks: { moduleLevelDirective: false },
    },
  },
  // The server accepts a request only if Host and Origin agree, so Host must stay as it is.
  server: {
    proxy: { "^/(api|markdown)/": { target: "http://127.0.0.1:3001", changeOrigin: false } },
  },
});
