import type { LifecycleEvent, Provider, Queue } from "@agentmesh/client";
import { bars, Chart } from "./chart.ts";
import { badge, batched, environmentPath, h, shortId, time, turnPath, type Child, type Page } from "./dom.ts";
import { Table } from "./table.ts";

const sampleMs = 2_000;
const minuteMs = 60_000;
const recentEvents = 8;

export async function overviewPage(page: Page): Promise<void> {
  const depth = new Chart("Queue depth", "1 min", "last");
  const turns = new Chart("Turns ended, by minute", "30 min", "total");
  const creates = new Chart("Environments made or woken, by minute", "30 min", "total");
  const providers = new Table("Providers", ["Provider", "Workers", "Waiting", "Active", "Guarantee", "Backends"]);
  const activity = new Table("Recent activity", ["Time", "What", "Status", "Provider"]);
  page.show(
    "Overview",
    h("h1", {}, "Overview"),
    h("div", "charts", depth.element, turns.element, creates.element),
    h("h2", {}, "Providers"),
    providers.element,
    h("h2", {}, "Recent activity"),
    activity.element,
  );
  await Promise.all([sampleQueues(page, depth, providers), countEvents(page, turns, creates, activity)]);
}

const total = (queues: Queue[], state: "waiting" | "active") => queues.reduce((count, queue) => count + queue[state], 0);

async function sampleQueues({ mesh, signal }: Page, chart: Chart, table: Table): Promise<never> {
  let samples: Queue[][] = [];
  for (;;) {
    const [{ providers }, { queues }] = await Promise.all([
      mesh.call("provider.list", {}, { signal }),
      mesh.call("queue.list", {}, { signal }),
    ]);
    samples = [...samples.slice(1 - bars), queues];
    chart.update([
      { name: "active", tone: "accent", values: samples.map((sample) => total(sample, "active")) },
      { name: "waiting", tone: "busy", values: samples.map((sample) => total(sample, "waiting")) },
    ]);
    const queuesOf = ({ name }: Provider) => queues.filter((queue) => queue.provider === name);
    table.update(
      providers.map((provider) => [provider.name, providerCells(provider, queuesOf(provider))]),
      providers.length === 0 && "No provider is known yet. Start an adapter-worker.",
    );
    await new Promise((resolve) => setTimeout(resolve, sampleMs));
  }
}

function providerCells({ name, workers, createGuarantee, backends }: Provider, queues: Queue[]): Child[] {
  return [
    h("b", {}, name),
    workers > 0 ? String(workers) : h("span", "bad", "none: start an adapter-worker"),
    String(total(queues, "waiting")),
    String(total(queues, "active")),
    h("code", {}, createGuarantee),
    h("span", "muted", backends.join(", ")),
  ];
}

function activityCells(event: LifecycleEvent): Child[] {
  if (event.type === "agentmesh.env.status.v1") {
    const { id, name, status, provider } = event.data.environment;
    return [time(event.time), h("a", { href: environmentPath(id) }, `Environment ${name || shortId(id)}`), badge(status), provider];
  }
  const { controlRef } = event.data;
  const status = event.type === "agentmesh.turn.status.v1" ? event.data.status : "waiting";
  const link = h("a", { href: turnPath(controlRef.runId) }, `Turn ${shortId(controlRef.runId)}`);
  return [time(event.time), link, badge(status), controlRef.provider];
}

function outcomeOf(event: LifecycleEvent): string | undefined {
  if (event.type === "agentmesh.env.status.v1") return `env ${event.data.environment.status}`;
  return event.type === "agentmesh.turn.status.v1" ? `turn ${event.data.status}` : undefined;
}

async function countEvents({ mesh, signal }: Page, turns: Chart, creates: Chart, table: Table): Promise<void> {
  const minutes = new Map<number, Map<string, number>>();
  const latest = new Map<string | undefined, LifecycleEvent>();
  const render = () => {
    const first = Math.floor(Date.now() / minuteMs) - bars + 1;
    for (const minute of minutes.keys()) if (minute < first) minutes.delete(minute);
    const series = (name: string, tone: string, outcome: string) => ({
      name,
      tone,
      values: Array.from({ length: bars }, (_, i) => minutes.get(first + i)?.get(outcome) ?? 0),
    });
    turns.update([
      series("completed", "good", "turn completed"),
      series("failed", "bad", "turn failed"),
      series("cancelled", "muted", "turn cancelled"),
    ]);
    creates.update([series("ready", "good", "env running"), series("failed", "bad", "env failed")]);
    table.update(
      [...latest].reverse().map(([subject = "", event]) => [subject, activityCells(event)]),
      latest.size === 0 && "Nothing has happened in the last 30 minutes. Create an environment to begin.",
    );
  };
  const changed = batched(render);
  const clock = setInterval(changed, 10_000);
  signal.addEventListener("abort", () => clearInterval(clock));
  changed();
  for await (const event of mesh.watch({ maxAgeMs: bars * minuteMs, signal })) {
    const outcome = outcomeOf(event);
    if (!outcome) continue;
    const minute = Math.floor(Date.parse(event.time) / minuteMs);
    const counts = minutes.get(minute) ?? new Map<string, number>();
    minutes.set(minute, counts.set(outcome, (counts.get(outcome) ?? 0) + 1));
    latest.delete(event.subject);
    latest.set(event.subject, event);
    if (latest.size > recentEvents) latest.delete(latest.keys().next().value);
    changed();
  }
}
