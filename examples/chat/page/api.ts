import { MeshError, type ErrorInfo } from "@agentmesh/client";
import { serverAnswers } from "./notices.tsx";

const unavailable: ErrorInfo = { code: "unavailable", message: "The server does not answer.", retryable: true };

/** Calls server.ts. It fails as the mesh's client does, so that one rule says what is worth another try. */
export async function api<Reply>(path: string): Promise<Reply> {
  const response = await fetch(`/api/${path}`, { method: "POST", signal: AbortSignal.timeout(150_000) }).catch(() => undefined);
  const body: unknown = await response?.json().catch(() => undefined);
  const error = response?.ok && body ? undefined : new MeshError((body ?? unavailable) as ErrorInfo);
  serverAnswers.set(error?.code !== "unavailable");
  if (error) throw error;
  return body as Reply;
}
