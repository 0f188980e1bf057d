import type { InteractionEnd, InteractionRequest, PlanEntry, Result, ToolPart, TurnEvent } from "@agentmesh/client";
import { LongText } from "../text/long-text.ts";

export type Block =
  | { kind: "text" | "reasoning"; text: LongText }
  | { kind: "tool"; part: ToolPart }
  | { kind: "request"; request: InteractionRequest; end?: InteractionEnd }
  | { kind: "warning"; message: string }
  | { kind: "port"; port: number };

/** A turn's log, folded into what a person reads. A block that changes is replaced, so the others need not be drawn again. */
export class Transcript {
  readonly blocks: Block[] = [];
  plan: PlanEntry[] = [];
  result: Result | undefined;
  started = false;
  /** The place in `blocks` of each tool call and request. */
  readonly #places = new Map<string, number>();
  /** The block that the next delta of the same part extends. */
  #flow: { partId: string | undefined; place: number } | undefined;

  add(event: TurnEvent): void {
    switch (event.type) {
      case "status":
        this.started = true;
        break;
      case "message.part.updated": {
        const { part, delta = "" } = event.data;
        if (part.type === "tool") this.#put(`tool ${part.id}`, { kind: "tool", part });
        else if (part.type === "text" || part.type === "reasoning") this.#extend(part.type, part.id, delta);
        break;
      }
      case "stderr":
        this.#extend("text", undefined, event.data.delta);
        break;
      case "warning":
        this.blocks.push({ kind: "warning", message: event.data.message });
        break;
      case "port.opened":
        this.blocks.push({ kind: "port", port: event.data.port });
        break;
      case "plan.updated":
        this.plan = event.data.entries;
        break;
      case "interaction":
        this.#put(`request ${event.data.request.id}`, { kind: "request", request: event.data.request });
        break;
      case "interaction.resolved":
      case "interaction.cancel":
        this.#settle(event.data);
        break;
      case "result":
        this.result = { ...event.data, ...(event.usage && { usage: event.usage }) };
        if (!this.blocks.some(({ kind }) => kind === "text")) this.#extend("text", "", event.data.text);
        for (const block of this.blocks.filter(isOpenRequest)) this.#settle({ id: block.request.id, reason: "withdrawn" });
    }
  }

  #put(name: string, block: Block): void {
    const place = this.#places.get(name) ?? this.blocks.length;
    if (place === this.blocks.length) this.#flow = undefined;
    this.#places.set(name, place);
    this.blocks[place] = block;
  }

  /**
   * Standard error has no part, and joins a command's standard output as it would in a terminal. A warning or a port does
   * not divide a text, since it can come in the middle of a line.
   */
  #extend(kind: "text" | "reasoning", partId: string | undefined, delta: string): void {
    if (!delta) return;
    const flow = this.#flow;
    const last = flow && (!partId || !flow.partId || flow.partId === partId) ? this.blocks[flow.place] : undefined;
    const continues = flow && last?.kind === kind;
    const text = continues ? last.text : new LongText();
    text.append(delta, partId === undefined);
    this.#flow = { partId, place: continues ? flow.place : this.blocks.length };
    this.blocks[this.#flow.place] = { kind, text };
  }

  #settle(end: InteractionEnd): void {
    const name = `request ${end.id}`;
    const block = this.blocks[this.#places.get(name) ?? -1];
    if (block?.kind === "request") this.#put(name, { ...block, end });
  }
}

export const isOpenRequest = (block: Block): block is Block & { kind: "request" } => block.kind === "request" && !block.end;
