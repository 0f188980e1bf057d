import type { CallOptions, Environment, LifecycleEvent, Turn } from "@agentmesh/client";
import { composer } from "./composer.ts";
import {
  attempt, badge, batched, button, dialog, facts, fill, h, problem, shortId, time, turnPath, unlessDenied, type Page,
} from "./dom.ts";
import { endOf, hasEnded, takesWork } from "./environments.ts";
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
  const terminal = newTerminalButton(page, environmentId, report);
  const terminals = h("div", { class: "stack", hidden: "" });
  const action = (label: string, send: (options: CallOptions) => Promise<unknown>) =>
    button(label, "", (self) =>
      attempt(self, report, async () => {
        await sendUntil(page.signal, label, send);
        show(await get());
      }),
    );
  const extend = action("Keep for 1 h", (options) => mesh.call("env.extend", { environmentId, ttlMs: hourMs }, options));
  const stop = action("Stop", (options) => mesh.stop(environmentId, options));
  const wake = action("Wake", (options) => mesh.wake(environmentId, options));
  const asleep = h("p", "muted", "It runs nothing, and keeps its files. A turn or a terminal wakes it.");
  const destroy = button("Destroy", "danger", () => {
    const send = async (signal: AbortSignal) => {
      const { environment } = await sendUntil(signal, "Destroy", (options) => mesh.call("env.destroy", { environmentId }, options));
      show(environment);
    };
    const warning = h("p", {}, "Its files and snapshots are deleted, and its open turns cancelled. Their logs are kept for a time.");
    dialog(page, `Destroy ${title}?`, h("button", "danger", "Destroy"), send, warning);
  });

  function show(e: Environment): void {
    fill(status, badge(e.status));
    fill(failure, e.error?.message);
    fill(
      details,
      facts({
        Id: h("code", {}, e.id), Key: e.idempotencyKey, Provider: e.provider, Backend: e.backend, Created: time(e.createdAt),
        "Last used": time(e.lastUsedAt), "Stops after": e.idleMs !== undefined && `${lengthOf(e.idleMs)} without use`,
        [e.endedAt ? "Ended" : "Expires"]: endOf(e), Reason: e.reason?.replaceAll("_", " "),
        "Restored from": e.restoredFrom && h("code", {}, e.restoredFrom), "Billing owner": e.billingOwner,
      }),
      e.metadata && facts({ Metadata: h("pre", {}, JSON.stringify(e.metadata, null, 2)) }),
    );
    const hasTerminals = providers?.find(({ name }) => name === e.provider)?.capabilities.interactiveTerminal;
    input.hidden = !takesWork(e);
    extend.hidden = input.hidden || (e.status !== "running" && !e.expiresAt);
    stop.hidden = e.status !== "running" || !e.idleMs;
    wake.hidden = asleep.hidden = e.status !== "stopped";
    terminal.hidden = input.hidden || !hasTerminals;
    terminals.hidden ||= terminal.hidden || e.status !== "running";
    destroy.hidden = hasEnded(e) || e.status === "destroying";
  }

  const turns = new TurnTable();
  show(first);
  const back = h("a", { href: "#/environments" }, "Environments");
  page.show(
    title,
    h("div", "row", back, "/", h("h1", {}, title), status, h("span", "grow"), terminal, extend, stop, wake, destroy),
    report, failure, asleep, details, input, terminals, h("h2", {}, "Turns"), turns.table.element,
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

function lengthOf(ms: number): string {
  if (ms % hourMs === 0) return `${ms / hourMs} h`;
  return ms % 60_000 === 0 ? `${ms / 60_000} min` : `${ms / 1000} s`;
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
