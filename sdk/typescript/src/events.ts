import type { TurnEvent } from "./contract.ts";

/** Returns what an event adds to its turn's text. */
export function textOf(event: TurnEvent): string {
  return event.type === "message.part.updated" && event.data.part.type === "text" ? (event.data.delta ?? "") : "";
}
