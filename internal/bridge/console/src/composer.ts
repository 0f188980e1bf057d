import type { Environment } from "@agentmesh/client";
import { form, h, newKey, turnPath, unlessDenied, type Page } from "./dom.ts";
import { sendUntil } from "./notice.ts";

/** A form that starts a turn and opens it. An agent's turns share a session, and may make every kind of request. */
export function composer(page: Page, environment: Environment, sessionId = "console"): HTMLElement {
  const shell = environment.backend === "shell";
  const label = shell ? "Command" : "Prompt";
  const prompt = h("textarea", {
    class: shell ? "mono" : "",
    rows: "2",
    required: "",
    "aria-label": label,
    placeholder: shell ? "Run a command" : "Ask the agent",
  });
  const interrupt = h("input", { type: "checkbox" });
  const key = newKey();
  const start = async () => {
    const { providers } = (await page.mesh.call("provider.list", {}, page).catch(unlessDenied)) ?? {};
    const offered = providers?.find(({ name }) => name === environment.provider)?.capabilities.interactions;
    const kinds = offered?.kinds.filter((kind) => ["permission", "question", "plan"].includes(kind));
    const turn = {
      prompt: prompt.value,
      turnId: key,
      ...(!shell && { sessionId, ...(kinds && { interactions: Object.fromEntries(kinds.map((kind) => [kind, true])) }) }),
    };
    const { runId } = await sendUntil(page.signal, "Run", (options) =>
      page.mesh.start(environment.id, turn, { ...options, interrupt: interrupt.checked }),
    );
    location.hash = turnPath(runId);
  };
  const hint = h("span", "muted grow", "Enter sends; Shift+Enter starts a new line.");
  const choice = !shell && h("label", "option", interrupt, h("span", {}, "Interrupt the session's open turn"));
  const footer = h("div", "row", hint, choice, h("button", "primary", "Run"));
  const self = form(start, prompt, footer);
  prompt.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    self.requestSubmit();
  };
  self.classList.add("card");
  return self;
}
