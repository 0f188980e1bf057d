import type { Environment } from "@agentmesh/client";
import { form, h, newKey, turnPath, unlessDenied, type Page } from "./dom.ts";
import { sendUntil } from "./notice.ts";

/** A form that starts a turn and opens it. An agent's turns share a session, and may ask for permission. */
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
  const key = newKey();
  const start = async () => {
    const { providers } = (await page.mesh.call("provider.list", {}, page).catch(unlessDenied)) ?? {};
    const asks = providers?.find(({ name }) => name === environment.provider)?.capabilities.interactions;
    const turn = {
      prompt: prompt.value,
      turnId: key,
      ...(!shell && { sessionId, ...(asks && { interactions: { permission: true } }) }),
    };
    const { runId } = await sendUntil(page.signal, "Run", (options) => page.mesh.start(environment.id, turn, options));
    location.hash = turnPath(runId);
  };
  const hint = h("span", "muted grow", "Enter sends; Shift+Enter starts a new line.");
  const footer = h("div", "row", hint, h("button", "primary", "Run"));
  const self = form(start, prompt, footer);
  prompt.onkeydown = (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    self.requestSubmit();
  };
  self.classList.add("card");
  return self;
}
