import type { CreateInput } from "@agentmesh/client";
import { dialog, environmentPath, fill, h, newKey, type Page } from "./dom.ts";
import { sendUntil } from "./notice.ts";

const options = (names: string[]) => names.map((name) => h("option", {}, name));

function parseInput(text: string): CreateInput {
  try {
    const input: unknown = JSON.parse(text.trim() || "{}");
    if (typeof input === "object" && input !== null && !Array.isArray(input)) return input;
  } catch (cause) {
    throw new Error(`The further input is not JSON: ${String(cause)}`, { cause });
  }
  throw new Error("The further input must be a JSON object.");
}

export async function openCreateDialog(page: Page): Promise<void> {
  const { providers } = await page.mesh.call("provider.list", {}, page);
  providers.sort((a, b) => Number(b.name === "local") - Number(a.name === "local"));
  const name = h("input", { autocomplete: "off" });
  const provider = h("select", {}, ...options(providers.map((each) => each.name)));
  const backend = h("select");
  const placeholder = '{"workspace": {"repoUrl": "https://…"}}';
  const more = h("textarea", { class: "mono", rows: "4", spellcheck: "false", placeholder });
  provider.onchange = () => fill(backend, ...options(providers.find((each) => each.name === provider.value)?.backends ?? []));
  provider.dispatchEvent(new Event("change"));

  // One key for the dialog, so that a second press after a lost reply makes no second sandbox.
  const idempotencyKey = newKey();
  const create = async (signal: AbortSignal) => {
    const input = {
      idempotencyKey,
      backend: backend.value,
      ...(name.value.trim() && { name: name.value.trim() }),
      ...parseInput(more.value),
    };
    const request = { provider: provider.value, input, wait: false };
    const { environment } = await sendUntil(signal, "Create", (options) => page.mesh.create(request, options));
    location.hash = environmentPath(environment.id);
  };
  const fields = { Name: name, Provider: provider, Backend: backend, "Further input, as JSON": more };
  const labelled = Object.entries(fields).map(([label, field]) => h("label", {}, label, field));
  dialog(page, "New environment", h("button", "primary", "Create"), create, ...labelled);
}
