// Strings only ever become text nodes and attribute values, so nothing that an agent prints is markup.
import { MeshError, type Mesh } from "@agentmesh/client";

export type Child = Node | string | false | undefined;

/** What a page is given. The signal is aborted when the user leaves it. */
export interface Page {
  mesh: Mesh;
  signal: AbortSignal;
  show(title: string, ...content: Child[]): void;
}

const present = (children: Child[]) => children.filter((child) => child !== false && child !== undefined);

/** Builds an element. A string in place of the attributes is its class. */
export function h<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  attributes: string | Record<string, string> = {},
  ...children: Child[]
) {
  const element = document.createElement(tag);
  const named = typeof attributes === "string" ? { class: attributes } : attributes;
  for (const [name, value] of Object.entries(named)) element.setAttribute(name, value);
  element.append(...present(children));
  return element;
}

export function fill(element: Element, ...children: Child[]): void {
  element.replaceChildren(...present(children));
}

export const environmentPath = (id: string) => `#/environments/${encodeURIComponent(id)}`;
export const turnPath = (runId: string) => `#/turns/${encodeURIComponent(runId)}`;
export const shortId = (id: string) => id.slice(0, 12);

const tones: Record<string, string> = {
  running: "good", completed: "good", pending: "busy", provisioning: "busy", queued: "busy", starting: "busy", destroying: "busy",
  stopping: "busy", waking: "busy", failed: "bad", unknown: "bad", error: "bad",
};

export const badge = (status: string) => h("span", `badge ${tones[status] ?? "muted"}`, status);

export function time(iso: string | undefined): HTMLElement | string {
  if (!iso) return "";
  const at = new Date(iso);
  const today = at.toDateString() === new Date().toDateString();
  return h("time", { datetime: iso, title: iso }, today ? at.toLocaleTimeString() : at.toLocaleString());
}

export function facts(entries: Record<string, Child>): HTMLElement {
  const given = Object.entries(entries).filter(([, value]) => Boolean(value));
  return h("dl", "facts", ...given.map(([name, value]) => h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

export const json = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

export const explain = (error: unknown) => (error instanceof Error ? error.message : String(error));

export const denied = (error: unknown) => error instanceof MeshError && error.code === "permission_denied";

/**
 * A handler for `catch` that ignores a denial. Use it for what a page can do without when its token is a scoped one.
 */
export function unlessDenied(error: unknown): undefined {
  if (!denied(error)) throw error;
}

export const problem = () => h("p", { class: "problem", role: "alert" });

/** Runs an action once at a time, and shows its failure. The button is not disabled meanwhile, since that would take its focus. */
export async function attempt(control: HTMLElement, report: HTMLElement, action: () => Promise<unknown>): Promise<void> {
  if (control.ariaDisabled) return;
  control.ariaDisabled = "true";
  fill(report);
  await action().catch((error: unknown) => fill(report, explain(error)));
  control.ariaDisabled = null;
}

export function button(
  label: string,
  look: string,
  onClick: (self: HTMLButtonElement, click: MouseEvent) => unknown,
): HTMLButtonElement {
  const self = h("button", { type: "button", class: look }, label);
  self.onclick = (click) => void onClick(self, click);
  return self;
}

/** Makes a form of its content, whose first submit button stands for the action. */
export function form(action: () => Promise<unknown>, ...content: Child[]): HTMLFormElement {
  const report = problem();
  const self = h("form", "stack", ...content, report);
  self.onsubmit = (event) => {
    event.preventDefault();
    void attempt(self.querySelector<HTMLElement>("button:not([type])") ?? self, report, action);
  };
  return self;
}

/** Opens a dialog. Its action's signal is aborted when it is closed, by Cancel or Esc, and when the user leaves the page. */
export function dialog(
  page: Page,
  title: string,
  submit: HTMLButtonElement,
  action: (signal: AbortSignal) => Promise<unknown>,
  ...content: Child[]
): void {
  const closed = new AbortController();
  const signal = AbortSignal.any([page.signal, closed.signal]);
  const self = h("dialog", { "aria-label": title });
  const buttons = h("div", "row", h("span", "grow"), button("Cancel", "", () => self.close()), submit);
  self.append(form(() => action(signal).then(() => self.close()), h("h1", {}, title), ...content, buttons));
  self.onclose = () => {
    closed.abort();
    self.remove();
  };
  document.querySelector("main")?.append(self);
  self.showModal();
}

/** Returns a function that asks for a render, of which there are at most ten a second. */
export function batched(render: () => void): () => void {
  let timer: ReturnType<typeof setTimeout> | undefined;
  return () => {
    timer ??= setTimeout(() => {
      timer = undefined;
      render();
    }, 100);
  };
}

export const newKey = () => "console-" + crypto.getRandomValues(new BigUint64Array(2)).join("");
