import type { InteractionRequest, Reason, TurnStatus, Usage, Warning } from "./contract.ts";

// These types are the part of the AI SDK's that the mesh uses, so that this package need not depend on it.

/** All but `runId` come at the end of a message. */
export interface ChatMetadata {
  runId: string;
  status?: TurnStatus;
  reason?: Reason;
  error?: string;
  exitCode?: number;
  usage?: Usage;
}

/** The data parts of a message, by name. */
export type ChatData = { stderr: string; warning: Warning };

type DataPart = { type: "data-stderr"; data: string } | { type: "data-warning"; data: Warning };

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

/** Builds the message of a turn that has ended, as the AI SDK would from the same chunks. */
export async function messageOf(runId: string, chunks: AsyncIterable<ChatChunk>): Promise<ChatMessage> {
  const message: ChatMessage = { id: runId, role: "assistant", parts: [] };
  // Every call has its outcome by the end of the stream.
  const calls = new Map<string, Call>();
  const approvals = new Map<string, object>();
  const update = (id: string, change: object) => Object.assign(calls.get(id) ?? {}, change);
  let open: ChatPart & { text: string } = { type: "text", text: "" };
  for await (const chunk of chunks) {
    switch (chunk.type) {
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
      case "message-metadata":
        message.metadata = chunk.messageMetadata;
    }
  }
  return message;
}
