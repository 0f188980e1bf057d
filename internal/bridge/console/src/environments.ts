import type { Environment } from "@agentmesh/client";
import { openCreateDialog } from "./create.ts";
import { attempt, badge, batched, button, environmentPath, h, problem, shortId, time, type Child, type Page } from "./dom.ts";
import { loadAndWatch } from "./live.ts";
import { Table } from "./table.ts";

const maxRows = 200;

export const hasEnded = ({ status }: Environment) => status === "destroyed" || status === "expired" || status === "failed";

/** Reports whether an environment takes work, if need be by waking. */
export const takesWork = ({ status, exact }: Environment) => !exact && ["running", "stopping", "stopped", "waking"].includes(status);

/** Returns when an environment ended, or will. One that has failed or is being destroyed has no such time. */
export function endOf(e: Environment): Child {
  const at = e.endedAt ?? e.expiresAt;
  return at ? time(at) : !hasEnded(e) && e.status !== "destroying" && h("span", "muted", "never");
}

function searchText(e: Environment): string {
  return [e.id, e.name, e.idempotencyKey, e.status, e.provider, e.backend, JSON.stringify(e.metadata)].join("\n").toLowerCase();
}

function cellsOf(e: Environment): Child[] {
  const link = h("a", { href: environmentPath(e.id) }, e.name || shortId(e.id));
  return [link, badge(e.status), e.provider, e.backend, time(e.createdAt), time(e.lastUsedAt), endOf(e)];
}

function noteFor(total: number, matching: number): string | false {
  if (total === 0) return "No environments yet. Create one here, or with: agentmesh env create --key demo";
  if (matching === 0) return "No environment matches the filter.";
  return matching > maxRows && `These are the newest ${maxRows} of ${matching}. Filter to find the others.`;
}

export async function environmentsPage(page: Page): Promise<void> {
  const all = new Map<string, Environment>();
  const report = problem();
  const search = h("input", { type: "search", placeholder: "Filter  ( / )", "aria-label": "Filter", "aria-keyshortcuts": "/" });
  const scopes = [h("option", { value: "all" }, "All"), h("option", { value: "live" }, "Live only")];
  const scope = h("select", { "aria-label": "Show" }, ...scopes);
  const create = button("New environment", "primary", (self) => attempt(self, report, () => openCreateDialog(page)));
  const table = new Table("Environments", ["Environment", "Status", "Provider", "Backend", "Created", "Last used", "Ends"]);
  create.ariaKeyShortcuts = "n";
  page.show("Environments", h("div", "row", h("h1", "grow", "Environments"), search, scope, create), report, table.element);

  const changed = batched(() => {
    const wanted = search.value.trim().toLowerCase();
    const matches = (e: Environment) => searchText(e).includes(wanted);
    const shown = [...all.values()].filter((e) => (scope.value === "all" || !hasEnded(e)) && (!wanted || matches(e))).reverse();
    table.update(shown.slice(0, maxRows).map((e) => [e.id, cellsOf(e)]), noteFor(all.size, shown.length));
  });
  search.oninput = scope.onchange = changed;
  const note = (environment: Environment) => {
    const idempotencyKey = environment.idempotencyKey ?? all.get(environment.id)?.idempotencyKey; // An event has no key.
    all.set(environment.id, { ...environment, ...(idempotencyKey && { idempotencyKey }) });
    changed();
  };
  const load = async () => {
    for await (const environment of page.mesh.environments({ limit: 1000 }, page)) note(environment);
    changed();
  };
  await loadAndWatch(page, load, (event) => event.type === "agentmesh.env.status.v1" && note(event.data.environment));
}
