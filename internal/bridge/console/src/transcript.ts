import type { InteractionEnd, InteractionRequest, ToolPart, TurnEvent } from "@agentmesh/client";
import type { Choices, Send } from "./approval.ts";
import { badge, fill, h, json } from "./dom.ts";
import { endedRequest, openRequest } from "./requests.ts";

/** A log can hold 1 GiB, so the page keeps only its end. */
const maxCharacters = 2_000_000;
/** What a block counts for besides its text. */
const blockCost = 500;
/** Long text is kept in pieces of whole lines, so that the browser has to lay out only the last piece again. */
const pieceLength = 8192;

/** A turn's log, as a person reads it. */
export class Transcript {
  readonly element = h("div", { class: "stack transcript", role: "log", "aria-label": "Transcript" });
  readonly #send: Send;
  readonly #tools = new Map<string, HTMLElement>();
  readonly #approvals = new Map<string, { block: HTMLElement; request: InteractionRequest; choices: Choices }>();
  /** The block that deltas extend. */
  #flow: { key: string; body: HTMLElement } | undefined;
  /** What may be dropped, oldest first. */
  readonly #kept = new Map<Element, number>();
  #size = 0;
  #spoke = false;

  constructor(send: Send) {
    this.#send = send;
  }

  add(event: TurnEvent): void {
    switch (event.type) {
      case "message.part.updated": {
        const { part, delta = "" } = event.data;
        if (part.type === "tool") this.#showTool(part);
        else if (part.type === "text" || part.type === "reasoning") this.#extend(part.type, part.id, delta);
        break;
      }
      case "stderr":
        this.#extend("stderr", "", event.data.delta);
        break;
      case "warning":
        this.#keep(this.#append(h("p", "busy warning", `Warning: ${event.data.message}`)), blockCost);
        break;
      case "port.opened":
        this.#keep(this.#append(h("p", "muted port", `Port ${event.data.port} is listening.`)), blockCost);
        break;
      case "interaction":
        this.#ask(event.data.request);
        break;
      case "interaction.resolved":
      case "interaction.cancel":
        this.#settle(event.data);
        break;
      case "result":
        if (!this.#spoke) this.#extend("text", "", event.data.text);
        for (const id of this.#approvals.keys()) this.#settle({ id, reason: "withdrawn" });
        for (const status of this.element.querySelectorAll(".tool[data-open] .badge")) status.replaceWith(badge("unfinished"));
    }
  }

  #append(block: HTMLElement): HTMLElement {
    this.#flow = undefined;
    return this.element.appendChild(block);
  }

  #extend(kind: "text" | "reasoning" | "stderr", id: string, delta: string): void {
    if (!delta) return;
    this.#spoke ||= kind === "text";
    if (this.#flow?.key !== kind + id || !this.element.contains(this.#flow.body)) {
      const body = h("div", kind === "reasoning" ? "" : kind);
      this.#append(kind === "reasoning" ? h("details", { class: kind, open: "" }, h("summary", {}, "Reasoning"), body) : body);
      this.#flow = { key: kind + id, body };
      this.#size += blockCost;
    }
    const { body } = this.#flow;
    let piece = body.lastElementChild ?? body.appendChild(h("div", "piece"));
    const length = this.#kept.get(piece) ?? 0;
    const lineEnd = delta.indexOf("\n") + 1;
    if (length > pieceLength * (lineEnd ? 1 : 16)) {
      this.#write(piece, delta.slice(0, lineEnd));
      piece = body.appendChild(h("div", "piece"));
      delta = delta.slice(lineEnd);
    }
    this.#write(piece, delta);
  }

  #write(piece: Element, text: string): void {
    if (piece.lastChild instanceof Text) piece.lastChild.appendData(text);
    else piece.append(text);
    this.#keep(piece, (this.#kept.get(piece) ?? 0) + text.length);
  }

  #keep(node: Element, size: number): void {
    this.#size += size - (this.#kept.get(node) ?? 0);
    this.#kept.set(node, size);
    for (const [oldest, freed] of this.#kept) {
      if (this.#size <= maxCharacters) return;
      this.#kept.delete(oldest);
      this.#size -= freed;
      if (oldest.matches(".piece:last-child")) {
        oldest.closest(".transcript > *")?.remove();
        this.#size -= blockCost;
      }
      oldest.remove();
      if (!this.element.querySelector(":scope > .cut")) {
        this.element.prepend(h("p", "muted cut", "Earlier output is left out here. To read it all: agentmesh tail RUN"));
      }
    }
  }

  #showTool({ id, tool, state }: ToolPart): void {
    const block = this.#tools.get(id) ?? this.#append(h("details", "tool", h("summary"), h("div")));
    const open = state.status === "pending" || state.status === "running";
    const output = json(state.error ?? state.output ?? "");
    if (open) this.#tools.set(id, block);
    else this.#tools.delete(id);
    block.toggleAttribute("data-open", open);
    const [summary, body] = block.children;
    const describes = (value: unknown): value is string => typeof value === "string" && value !== "" && value !== tool;
    const gist = [state.title, ...Object.values(state.input ?? {})].find(describes);
    if (summary) fill(summary, h("b", {}, tool), badge(state.status), h("code", "muted", gist?.slice(0, 200)));
    if (body) fill(body, h("pre", {}, json(state.input)), output !== "" && h("pre", "output", output));
    this.#keep(block, blockCost + block.textContent.length);
  }

  #ask(request: InteractionRequest): void {
    const { content, choices } = openRequest(request, this.#send);
    const block = h("div", { class: "stack approval open", role: "group", "aria-label": request.title }, ...content);
    this.#approvals.set(request.id, { block: this.#append(block), request, choices });
    this.#holdChoices();
  }

  #settle(end: InteractionEnd): void {
    const approval = this.#approvals.get(end.id);
    if (!approval) return;
    const { block, request } = approval;
    if (block.contains(document.activeElement)) { // The buttons are about to go.
      block.tabIndex = -1;
      block.focus();
    }
    this.#approvals.delete(end.id);
    block.className = "stack approval";
    fill(block, ...endedRequest(request, end));
    this.#keep(block, blockCost + block.textContent.length);
    this.#holdChoices();
  }

  /** A request that comes or goes moves the buttons of the others. */
  #holdChoices(): void {
    for (const { choices } of this.#approvals.values()) choices.hold();
  }
}
