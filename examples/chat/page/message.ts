import type { ChatData, ChatMetadata } from "@agentmesh/client";
import type { FileUIPart, UIMessage } from "ai";

export type Message = UIMessage<ChatMetadata, ChatData>;
export type Part = Message["parts"][number];

/** What a user has written. */
export interface Words {
  text: string;
  files: FileUIPart[];
}

export const isAnswer = (message: Message) => message.role === "assistant";
export const isUndone = (message: Message | undefined) => message?.metadata?.undone === true;
/** Reports whether the agent is at work on an answer, or has it in its queue. */
export const isOpen = (message: Message) => isAnswer(message) && !message.metadata?.status;
/** Reports whether an answer's work is done, and is in the app. */
export const isInEffect = (message: Message) => isAnswer(message) && !isOpen(message) && !isUndone(message);
/** An answer that was stopped in the queue, or that failed before it began, has no changes to show or to undo. */
export const hasBegun = (message: Message) => message.parts.length > 0 || message.metadata?.status === "completed";

// The scripted agent runs on the backend `shell`, which takes a message's parts as lines of a command. So the user's text goes
// between two more parts, as a here-document. The shell expands nothing in that, and only the message's random id ends it.
const scriptedAgent = "node --no-warnings .scripted/agent.mjs";

export function partsOf(id: string, { text, files }: Words, scripted: boolean): Part[] {
  const lines = scripted ? [`${scriptedAgent} <<'${id}'`, text, id] : [text];
  return [...lines.map((text) => ({ type: "text" as const, text })), ...files];
}

export function wordsOf({ parts }: Message): Words {
  const lines = parts.flatMap((part) => (part.type === "text" ? [part.text] : []));
  const own = lines.length === 3 && lines[0]?.startsWith(scriptedAgent) ? lines.slice(1, -1) : lines;
  return { text: own.join("\n"), files: parts.filter((part) => part.type === "file") };
}
