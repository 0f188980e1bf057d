// The page, which is bundled once when the server starts.
import { basename } from "node:path";
import { build } from "esbuild";
import { html } from "hono/html";

const page = `${import.meta.dirname}/../page`;
const { outputFiles } = await build({
  entryPoints: [`${page}/main.tsx`, `${page}/style.css`],
  outdir: "assets",
  write: false,
  bundle: true,
  minify: true,
  format: "esm",
  jsx: "automatic",
});

export const assets = outputFiles.map(({ path, text }) => {
  return { path: `/${basename(path)}`, type: `text/${path.endsWith(".css") ? "css" : "javascript"}; charset=utf-8`, text };
});

export const pageFor = (user: string) =>
  html`<!doctype html>
    <html lang="en" data-user="${user}">
      <meta charset="utf-8" />
      <meta name="viewport" content="width=device-width, initial-scale=1, interactive-widget=resizes-content" />
      <title>App builder</title>
      <link rel="icon" href="data:," />
      <link rel="stylesheet" href="/style.css" />
      <script type="module" src="/main.js"></script>
      <div id="root"></div>
    </html>`;
