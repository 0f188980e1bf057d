import type { InteractionRequest, InteractionResponse, PlanEntry, PortOpened, Reason, TurnStatus, Usage, Warning } from "./contract.ts";

// These types are the part of the AI SDK's that the mesh uses, so that this package need not depend on it.

/** `runId` and `undone` come at the start of a message, and the rest at its end. */
export interface ChatMetadata {
  runId: string;
  /** A restore has taken the turn back. The transport gives `useChat` such a message only with `keepUndone`, and without its parts. */
  undone?: boolean;
  status?: TurnStatus;
  reason?: Reason;
  error?: string;
  exitCode?: number;
  usage?: Usage;
}

/** The data parts of a message, by name. */
export type ChatData = { stderr: string; warning: Warning; interaction: Interaction; plan: { entries: PlanEntry[] }; port: PortOpened };

/** A question or a plan of the agent's, and what has become of it. */
interface Interaction {
  /** What the transport's `answer` and `decline` take. */
  id: string;
  request: InteractionRequest;
  state: "open" | "answered" | "expired" | "withdrawn";
  response?: InteractionResponse;
}

/** A part with an id is replaced, in its place, by a later one with that type and id. */
type DataPart = { [Name in keyof ChatData]: { type: `data-${Name}`; id?: string; data: ChatData[Name] } }[keyof ChatData];

export type ChatChunk =
  | DataPart
  | { type: "start"; messageId: string; messageMetadata: ChatMetadata }
  | { type: "text-start"; id: string }
  | { type: "text-delta"; id: string; delta: string }
  | { type: "text-end"; id: string }
  | { type: "reasoning-start"; id: string }
  | { type: "reasoning-delta"; id: string; delta: string }
  | { type: "reasoning-end"; id: string }
  | {
      type: "tool-input-available";
      toolCallId: string;
      toolName: string;
      title?: string;
      input: unknown;
      dynamic: true;
      providerExecuted: true;
    }
  | { type: "tool-approval-request"; toolCallId: string; approvalId: string; reason: string; approvalDescriptor: InteractionRequest }
  | { type: "tool-approval-response"; approvalId: string; approved: boolean; reason?: string }
  | { type: "tool-output-available"; toolCallId: string; output: unknown }
  | { type: "tool-output-error"; toolCallId: string; errorText: string }
  | { type: "tool-output-denied"; toolCallId: string }
  | { type: "message-metadata"; messageMetadata: ChatMetadata }
  | { type: "error"; errorText: string }
  | { type: "finish"; finishReason: "stop" | "error" | "other" };

interface Call {
  type: "dynamic-tool";
  toolCallId: string;
  toolName: string;
  title?: string;
  input: unknown;
  providerExecuted: true;
}

type Approval<Approved> = { id: string; approved: Approved; reason?: string; requestReason: string; descriptor: InteractionRequest };

type Outcome =
  | { state: "output-available"; output: unknown; approval?: Approval<true> }
  | { state: "output-error"; errorText: string; approval?: Approval<true> }
  | { state: "output-denied"; approval: Approval<false> };

export type ChatPart =
  | DataPart
  | { type: "text"; text: string; state?: "done" }
  | { type: "reasoning"; id: string; text: string; state: "done" }
  | { type: "file"; mediaType: string; url: string; filename?: string }
  | (Call & Outcome);

export interface ChatMessage {
  id: string;
  role: "user" | "assistant";
  metadata?: ChatMetadata;
  parts: ChatPart[];
}

/** Builds the message of a turn that has ended, as the AI SDK would from the same chunks. One that is undone stays empty. */
export async function messageOf(runId: string, chunks: AsyncIterable<ChatChunk>): Promise<ChatMessage> {
  const message: ChatMessage = { id: runId, role: "assistant", parts: [] };
  // Every call has its outcome by the end of the stream.
  const calls = new Map<string, Call>();
  const approvals = new Map<string, object>();
  const update = (id: string, change: object) => Object.assign(calls.get(id) ?? {}, change);
  let open: ChatPart & { text: string } = { type: "text", text: "" };
  for await (const chunk of chunks) {
    switch (chunk.type) {
      case "start":
        if (chunk.messageMetadata.undone) return { ...message, metadata: chunk.messageMetadata };
        break;
      case "text-start":
        open = { type: "text", text: "", state: "done" };
        message.parts.push(open);
        break;
      case "reasoning-start":
        open = { type: "reasoning", id: chunk.id, text: "", state: "done" };
        message.parts.push(open);
        break;
      case "text-delta":
      case "reasoning-delta":
        open.text += chunk.delta;
        break;
      case "tool-input-available": {
        const { toolCallId, toolName, title, input } = chunk;
        const call: Call = { type: "dynamic-tool", toolCallId, toolName, input, providerExecuted: true, ...(title && { title }) };
        if (!calls.has(toolCallId)) {
          calls.set(toolCallId, call);
          message.parts.push(call as ChatPart);
        }
        update(toolCallId, call);
        break;
      }
      case "tool-approval-request": {
        const approval = { id: chunk.approvalId, descriptor: chunk.approvalDescriptor, requestReason: chunk.reason };
        approvals.set(chunk.approvalId, approval);
        update(chunk.toolCallId, { approval });
        break;
      }
      case "tool-approval-response":
        Object.assign(approvals.get(chunk.approvalId) ?? {}, { approved: chunk.approved }, chunk.reason && { reason: chunk.reason });
        break;
      case "tool-output-available":
        update(chunk.toolCallId, { state: "output-available", output: chunk.output });
        break;
      case "tool-output-error":
        update(chunk.toolCallId, { state: "output-error", errorText: chunk.errorText });
        break;
      case "tool-output-denied":
        update(chunk.toolCallId, { state: "output-denied" });
        break;
      case "data-stderr":
      case "data-warning":
        message.parts.push(chunk);
        break;
      case "data-interaction":
      case "data-port":
      case "data-plan": {
        const earlier = message.parts.findIndex((part) => part.type === chunk.type && part.id === chunk.id);
        message.parts[earlier < 0 ? message.parts.length : earlier] = chunk;
        break;
      }
      case "message-metadata":
        message.metadata = chunk.messageMetadata;
    }
  }
  return message;
}
