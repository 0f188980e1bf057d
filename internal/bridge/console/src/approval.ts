import { button, explain, fill, h, problem } from "./dom.ts";
import type { Value } from "./fields.ts";

export type Data = Record<string, Value>;

/** Sends an answer, which declines if it has no data. It stops repeating the answer once the signal is aborted. */
export type Send = (requestId: string, data: Data | undefined, signal: AbortSignal) => Promise<void>;

/** One way to answer a request. */
export interface Choice {
  label: string;
  look: string;
  /** Returns the answer's data, or throws what the user must change first. A choice without it declines. */
  data?: () => Data;
  /** Whether Enter in a field of the form makes this choice. */
  onEnter?: boolean;
}

/** How long presses are ignored after the buttons appear or move. It is longer than a double click. */
const holdMs = 600;

/** The buttons that answer one request. */
export class Choices {
  readonly element: HTMLElement;
  readonly report = problem();
  readonly #requestId: string;
  readonly #send: Send;
  readonly #buttons = new Map<Choice, HTMLButtonElement>();
  #sending: { choice: Choice; controller: AbortController } | undefined;
  #hold: ReturnType<typeof setTimeout> | undefined;

  constructor(requestId: string, choices: Choice[], send: Send) {
    this.#requestId = requestId;
    this.#send = send;
    for (const choice of choices) {
      const control = button(choice.label, choice.look, (self, click) => {
        // The second click of a double click was aimed at whatever was here before, however late it comes.
        if (!self.ariaDisabled && click.detail <= 1) void this.#choose(choice);
      });
      if (choice.onEnter) control.type = "submit";
      this.#buttons.set(choice, control);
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
  async #choose(choice: Choice): Promise<void> {
    this.#sending?.controller.abort();
    const controller = new AbortController();
    this.#sending = { choice, controller };
    this.#render();
    fill(this.report);
    try {
      await this.#send(this.#requestId, choice.data?.(), controller.signal);
    } catch (error) {
      if (controller.signal.aborted) return;
      fill(this.report, explain(error));
    }
    if (this.#sending.controller !== controller) return;
    this.#sending = undefined;
    this.#render();
  }

  #render(): void {
    for (const [choice, control] of this.#buttons) {
      const disabled = this.#hold !== undefined || choice === this.#sending?.choice;
      control.ariaDisabled = disabled ? "true" : null;
    }
  }
}
