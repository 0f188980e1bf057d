import type { Environment, LifecycleEvent, Turn } from "@agentmesh/client";
import { composer } from "./composer.ts";
import {
  attempt, badge, batched, button, dialog, facts, fill, h, problem, shortId, time, turnPath, unlessDenied, type Page,
} from "./dom.ts";
import { hasEnded } from "./environments.ts";
import { loadAndWatch } from "./live.ts";
import { sendUntil } from "./notice.ts";
import { Table } from "./table.ts";
import { listTerminals, newTerminalButton } from "./terminal.ts";
import { promptOf } from "./turn.ts";

const maxRows = 200;
const hourMs = 3_600_000;

export async function environmentPage(page: Page, environmentId: string): Promise<void> {
  const { mesh } = page;
  const get = async () => (await mesh.call("env.get", { environmentId }, page)).environment;
  const first = await get();
  const title = first.name || shortId(environmentId);
  const status = h("span", { role: "status" });
  const details = h("div", "card stack");
  const report = problem();
  const failure = problem();
  const input = composer(page, first);
  const providers = (await mesh.call("provider.list", {}, page).catch(unlessDenied))?.providers;
  const provider = providers?.find(({ name }) => name === first.provider);
  const hasTerminals = !first.exact && provider?.capabilities.interactiveTerminal;
  const terminal = newTerminalButton(page, environmentId, report);
  const terminals = h("div", { class: "stack", hidden: "" });
  const keep = () =>
    sendUntil(page.signal, "Keep for 1 h", (options) => mesh.call("env.extend", { environmentId, ttlMs: hourMs }, options));
  const extend = button("Keep for 1 h", "", (self) => attempt(self, report, async () => show((await keep()).environment)));
  const destroy = button("Destroy", "danger", () => {
    const action = async (signal: AbortSignal) => {
      const { environment } = await sendUntil(signal, "Destroy", (options) => mesh.call("env.destroy", { environmentId }, options));
      show(environment);
    };
    const warning = h("p", {}, "Its files are deleted and its open turns cancelled. Their logs are kept.");
    dialog(page, `Destroy ${title}?`, h("button", "danger", "Destroy"), action, warning);
  });

  function show(e: Environment): void {
    fill(status, badge(e.status));
    fill(failure, e.error?.message);
    fill(
      details,
      facts({
        Id: h("code", {}, e.id), Provider: e.provider, Backend: e.backend, Created: time(e.createdAt),
        Expires: !e.endedAt && time(e.expiresAt), Ended: time(e.endedAt), Reason: e.reason, "Billing owner": e.billingOwner,
      }),
      e.metadata && facts({ Metadata: h("pre", {}, JSON.stringify(e.metadata, null, 2)) }),
    );
    input.hidden = extend.hidden = e.status !== "running" || Boolean(e.exact);
    terminal.hidden = input.hidden || !hasTerminals;
    terminals.hidden ||= terminal.hidden;
    destroy.hidden = hasEnded(e) || e.status === "destroying";
  }

  const turns = new TurnTable();
  show(first);
  const back = h("a", { href: "#/environments" }, "Environments");
  page.show(
    title,
    h("div", "row", back, "/", h("h1", {}, title), status, h("span", "grow"), terminal, extend, destroy),
    report, failure, details, input, terminals, h("h2", {}, "Turns"), turns.table.element,
  );
  // The page is still useful without the terminals, which cannot be listed while the sandbox's worker is away.
  if (!terminal.hidden) listTerminals(page, environmentId, terminals).catch(() => undefined);
  const load = async () => {
    for await (const turn of mesh.turns({ environmentId, limit: 1000 }, page)) turns.note(turn);
    turns.changed();
  };
  // An event only says what to read again, since it may be older than what is shown.
  await loadAndWatch(page, load, async (event: LifecycleEvent) => {
    if (event.type === "agentmesh.env.status.v1" && event.data.environment.id === environmentId) show(await get());
    if (event.type === "agentmesh.turn.status.v1" && event.data.controlRef.environmentId === environmentId) {
      turns.note(await mesh.call("turn.get", { runId: event.data.controlRef.runId }, page));
    }
  });
}

class TurnTable {
  readonly table = new Table("Turns", ["Turn", "Status", "Started", "Ended"]);
  readonly #turns = new Map<string, Pick<Turn, "status" | "createdAt" | "endedAt"> & { label: string }>();

  readonly changed = batched(() => {
    const rows = [...this.#turns].reverse();
    this.table.update(
      rows.slice(0, maxRows).map(([runId, turn]) => [
        runId,
        [h("a", { href: turnPath(runId) }, turn.label), badge(turn.status), time(turn.createdAt), time(turn.endedAt)],
      ]),
      rows.length === 0 ? "No turns yet." : rows.length > maxRows && `These are the newest ${maxRows} of ${rows.length}.`,
    );
  });

  note(turn: Turn): void {
    const { controlRef, status, createdAt, endedAt } = turn;
    const label = promptOf(turn).trim().slice(0, 200) || shortId(controlRef.runId);
    this.#turns.set(controlRef.runId, { status, createdAt, endedAt, label });
    this.changed();
  }
}
