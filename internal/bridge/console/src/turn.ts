import { MeshError, type Result, type Turn, type Usage } from "@agentmesh/client";
import { composer } from "./composer.ts";
import {
  attempt, badge, batched, button, environmentPath, fill, h, problem, shortId, time, unlessDenied, type Page,
} from "./dom.ts";
import { takesWork } from "./environments.ts";
import { sendUntil } from "./notice.ts";
import { CurrentPlan } from "./plan.ts";
import { Transcript } from "./transcript.ts";

export function promptOf({ prompt = "", parts }: Turn): string {
  return parts ? parts.map((part) => part.text ?? `[${part.filename ?? part.path ?? part.type}]`).join("\n") : prompt;
}

export async function turnPage(page: Page, runId: string): Promise<void> {
  const { mesh } = page;
  const turn = await mesh.call("turn.get", { runId }, page);
  const { environmentId, sessionId } = turn.controlRef;
  // A turn's log outlasts its environment's record, and a turn's token cannot read that.
  const environment = await mesh.call("env.get", { environmentId }, page).then((reply) => reply.environment, unlessOutOfReach);
  const status = h("span", { role: "status" }, badge(turn.status));
  const report = problem();
  const outcome = h("div", "row outcome muted");
  const cancel = () => sendUntil(page.signal, "Stop", (options) => mesh.cancel(runId, options));
  const stop = button("Stop", "danger", (self) => attempt(self, report, cancel));
  const transcript = new Transcript((requestId, data, replaced) => {
    const signal = AbortSignal.any([page.signal, replaced]);
    return sendUntil(signal, "The earlier answer", (options) =>
      data ? mesh.answer(runId, requestId, data, options) : mesh.decline(runId, requestId, options),
    );
  });
  const plan = new CurrentPlan();
  const look = `card stack ${environment?.backend === "shell" ? "shell" : ""}`;
  const card = h("div", look, h("div", "prompt", promptOf(turn)), transcript.element, plan.element, outcome);
  const parent = environment && h("a", { href: environmentPath(environmentId) }, environment.name || shortId(environmentId));
  stop.hidden = Boolean(turn.endedAt);
  fill(outcome, turn.status === "queued" ? "Waiting for its sandbox, or for the turn before it in its session…" : "Working…");
  const title = h("h1", { title: runId }, `Turn ${shortId(runId)}`);
  page.show(
    `Turn ${shortId(runId)}`,
    h("div", "row heading", parent, parent && "/", title, status, h("span", "muted grow", time(turn.createdAt)), stop),
    report,
    card,
  );
  // An agent can be sent the next message while it works.
  const next = environment && takesWork(environment) && composer(page, environment, sessionId);
  if (next && environment.backend !== "shell") card.after(next);

  const keepAtEnd = followScroll(page.signal);
  for await (const event of mesh.events(runId, page)) {
    transcript.add(event);
    if (event.type === "plan.updated") plan.show(event.data.entries);
    if (event.type === "status" && !turn.endedAt) {
      fill(status, badge("running"));
      fill(outcome, "Working…");
    }
    if (event.type === "result") {
      fill(status, badge(event.data.status));
      fill(outcome, ...summary(event.data, event.usage));
      stop.hidden = true;
    }
    keepAtEnd();
  }
  if (next && !next.isConnected) card.after(next);
}

function unlessOutOfReach(error: unknown): undefined {
  return error instanceof MeshError && error.code === "not_found" ? undefined : unlessDenied(error);
}

function summary({ status, reason, error, exitCode }: Result, usage: Usage | undefined) {
  return [
    badge(status),
    error ? h("span", status === "failed" ? "bad" : "", error) : reason && h("span", {}, reason.replaceAll("_", " ")),
    exitCode === 0 && h("span", {}, "exit status 0"),
    usage && h("span", {}, `${usage.inputTokens.toLocaleString()} tokens in, ${usage.outputTokens.toLocaleString()} out`),
  ];
}

/** Returns a function that scrolls to the end, unless the user has scrolled up from there. */
function followScroll(signal: AbortSignal): () => void {
  const { documentElement: root } = document;
  let following = true;
  let last = scrollY;
  const note = () => {
    following = scrollY + innerHeight >= root.scrollHeight - 40 || (following && scrollY >= last);
    last = scrollY;
  };
  addEventListener("scroll", note, { signal });
  return batched(() => following && !signal.aborted && scrollTo(0, root.scrollHeight));
}
