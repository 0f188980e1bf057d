import { MeshError, type Mesh, type Part } from "@agentmesh/client";

/** A message that the user has sent, and the mesh has not yet admitted. */
export interface Message {
  /** It makes the message run once, however many tabs send it and however often. */
  turnId: string;
  environmentId: string;
  sessionId?: string | undefined;
  text: string;
  files: Part[];
  interrupt: boolean;
  /** It is a command for a shell, which asks nothing. */
  command: boolean;
  /** When the user last asked for it to be sent. */
  at: number;
  /** Why it is no longer being sent. */
  refusal?: string | undefined;
}

/** Starts a message's turn. Its agent may make every kind of request that its provider can pass on. */
export async function send(mesh: Mesh, message: Message, signal: AbortSignal): Promise<void> {
  const { turnId, environmentId, sessionId, text, files, interrupt, command } = message;
  const content = files.length > 0 ? { parts: [...(text.trim() ? [{ type: "text" as const, text }] : []), ...files] } : { prompt: text };
  // A shared link cannot read the provider's capabilities, but the mesh names a kind that it cannot honour.
  for (let kinds = command ? [] : ["permission", "question", "plan"]; ;) {
    const interactions = kinds.length > 0 ? Object.fromEntries(kinds.map((kind) => [kind, true])) : undefined;
    try {
      await mesh.start(environmentId, { turnId, sessionId, interactions, ...content }, { interrupt, signal });
      return;
    } catch (error) {
      const field = error instanceof MeshError && error.code === "unsupported" ? error.field : undefined;
      const honoured = kinds.filter((kind) => field !== `turn.interactions.${kind}`);
      if (honoured.length === kinds.length) throw error;
      kinds = honoured;
    }
  }
}
