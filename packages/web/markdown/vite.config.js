import { defineConfig } from "vite";

/** KaTeX lists each font in three formats. Every supported browser reads the first, WOFF2. */
const dropLegacyFonts = {
  name: "drop-legacy-fonts",
  enforce: "pre",
  transform: (css, id) =>
    id.endsWith("katex.min.css") ? css.replace(/,url\([^)]+\.(woff|ttf)\) format\([^)]+\)/g, "") : null,
};

export default defineConfig({
  base: "./",
  plugins: [dropLegacyFonts],
  build: {
    outDir: "../src/agentskit/web/static",
    emptyOutDir: true,
    license: { fileName: "licenses.txt" },
    assetsInlineLimit: 0, // The chat page's Content-Security-Policy allows no data: fonts.
    cssTarget: ["chrome123", "firefox125", "safari17.5"],
    chunkSizeWarningLimit: 700,
    rolldownOptions: {
      input: "src/markdown.js",
      preserveEntrySignatures: "strict",
      output: { entryFileNames: "[name].js", assetFileNames: "[name][extname]" },
    },
  },
});
