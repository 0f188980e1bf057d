import type {
  CloudEvent, EnvironmentReply, InteractionEnd, InteractionRequest, InteractionRequested, MessagePart, ModelCall, PlanEntry,
  PortOpened, Result, ToolPart, TurnStatusChange, Usage, Warning,
} from "./contract.ts";

type Entry<Type, Data> = { id: string; type: Type; data: Data; usage?: Usage };

type UpdatedPart = (MessagePart & { type: "text" | "reasoning" }) | (ToolPart & { type: "tool" });

/** An entry of a turn's log. Its id is the cursor after it. There can be other types, which a client must ignore. */
export type TurnEvent =
  | Entry<"status", { status: string }>
  | Entry<"message.part.updated", { part: UpdatedPart; delta?: string }>
  | Entry<"stderr", { delta: string }>
  | Entry<"warning", Warning>
  | Entry<"interaction", { request: InteractionRequest; partId?: string }>
  | Entry<"interaction.resolved" | "interaction.cancel", InteractionEnd>
  | Entry<"plan.updated", { entries: PlanEntry[] }>
  | Entry<"port.opened", PortOpened>
  | Entry<"usage", ModelCall>
  | Entry<"session.updated", { sessionId: string; title?: string }>
  | Entry<"raw", { backend: string; event: unknown }>
  | Entry<"result", Result>;

type Announcement<Type, Data> = Omit<CloudEvent, "type" | "data"> & { type: Type; data: Data; time: string };

/** A change of status, or an agent's request. There can be other types, which a client must ignore. */
export type LifecycleEvent =
  | Announcement<"agentmesh.env.status.v1", EnvironmentReply>
  | Announcement<"agentmesh.turn.status.v1", TurnStatusChange>
  | Announcement<"agentmesh.interaction.requested.v1", InteractionRequested>;

/** Returns what an event adds to its turn's text. */
export function textOf(event: TurnEvent): string {
  return event.type === "message.part.updated" && event.data.part.type === "text" ? (event.data.delta ?? "") : "";
}
