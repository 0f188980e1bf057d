import type { Grant, InteractionRequest } from "@agentmesh/client";
import { button, explain, fill, h, problem } from "./dom.ts";

/** Sends an answer, and stops repeating it once the signal is aborted. */
export type Answer = (requestId: string, grant: Grant, signal: AbortSignal) => Promise<void>;

/** How long presses are ignored after the buttons appear or move. It is longer than a double click. */
const holdMs = 600;

function lookOf(grant: string, position: number): string {
  if (grant === "deny") return "danger";
  return position === 0 ? "primary" : "";
}

/** The buttons that answer one request for permission. */
export class Choices {
  readonly element: HTMLElement;
  readonly report = problem();
  readonly #requestId: string;
  readonly #answer: Answer;
  readonly #buttons = new Map<Grant, HTMLButtonElement>();
  #sending: { grant: Grant; controller: AbortController } | undefined;
  #hold: ReturnType<typeof setTimeout> | undefined;

  constructor({ id, answerSpec }: InteractionRequest, answer: Answer) {
    this.#requestId = id;
    this.#answer = answer;
    for (const [i, { value, label }] of (answerSpec.fields[0]?.options ?? []).entries()) {
      const choice = button(label, lookOf(value, i), (self, click) => {
        // The second click of a double click was aimed at whatever was here before, however late it comes.
        if (!self.ariaDisabled && click.detail <= 1) void this.#choose(value as Grant);
      });
      this.#buttons.set(value as Grant, choice);
    }
    this.element = h("div", "row", ...this.#buttons.values());
    this.hold();
  }

  /**
   * Ignores presses for a moment. Call it when the buttons appear or move, since they may then come under a press
   * that was meant for something else.
   */
  hold(): void {
    clearTimeout(this.#hold);
    this.#hold = setTimeout(() => {
      this.#hold = undefined;
      this.#render();
    }, holdMs);
    this.#render();
  }

  /** Sends an answer in place of any earlier one that is still being repeated. */
  async #choose(grant: Grant): Promise<void> {
    this.#sending?.controller.abort();
    const controller = new AbortController();
    this.#sending = { grant, controller };
    this.#render();
    fill(this.report);
    try {
      await this.#answer(this.#requestId, grant, controller.signal);
    } catch (error) {
      if (controller.signal.aborted) return;
      fill(this.report, explain(error));
    }
    if (this.#sending.controller !== controller) return;
    this.#sending = undefined;
    this.#render();
  }

  #render(): void {
    for (const [grant, choice] of this.#buttons) {
      const disabled = this.#hold !== undefined || grant === this.#sending?.grant;
      choice.ariaDisabled = disabled ? "true" : null;
    }
  }
}
