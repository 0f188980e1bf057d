import type { PlanEntry } from "@agentmesh/client";
import { fill, h } from "./dom.ts";

const states: Record<string, { label: string; tone: string }> = {
  completed: { label: "done", tone: "good" },
  in_progress: { label: "doing", tone: "busy" },
};

/** The agent's list of things to do, as it stands. It is hidden while it is empty. */
export class CurrentPlan {
  readonly element = h("section", { class: "plan", "aria-label": "Plan", hidden: "" });

  show(entries: PlanEntry[]): void {
    const items = entries.map(({ content, status }) => {
      const { label, tone } = states[status] ?? { label: "to do", tone: "muted" };
      return h("li", {}, h("span", `badge ${tone}`, label), h("span", {}, content));
    });
    fill(this.element, h("h2", {}, "Plan"), h("ol", {}, ...items));
    this.element.hidden = entries.length === 0;
  }
}
