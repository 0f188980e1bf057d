import { Mesh, MeshError } from "@agentmesh/client";
import { QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { useEffect, useState, type ReactNode } from "react";
import { accessOf } from "../access/access.ts";
import { acceptToken } from "../access/tokens.ts";
import { Logs } from "../conversation/log.ts";
import { Frame } from "../ui/frame.tsx";
import { Empty } from "../ui/parts.tsx";
import { ConnectionContext, type Connection } from "./context.ts";
import { heartbeats } from "./heartbeat.ts";
import { refreshOnEvents } from "./live.ts";

interface Props {
  token: string;
  onRefusal: (token: string, error: MeshError) => void;
  children: ReactNode;
}

function connect(token: string): Connection {
  // A terminal is left while its page closes, so that request must outlive the page.
  const send: typeof fetch = (url, init) => fetch(url, { ...init, keepalive: String(url).endsWith("/terminal.detach") });
  const mesh = new Mesh({ url: ".", token, retryForMs: Infinity, fetch: send });
  return { mesh, once: new Mesh({ url: ".", token, retryForMs: 0 }), access: accessOf(token), logs: new Logs(mesh) };
}

function newQueryClient(): QueryClient {
  const retry = (_: number, error: Error) => error instanceof MeshError && error.retryable;
  // The browser's idea of being online says nothing of a mesh on the same machine.
  return new QueryClient({ defaultOptions: { queries: { networkMode: "always", retry, retryDelay: 2_000, refetchOnWindowFocus: false } } });
}

/** Connects its children to the mesh once that has accepted the token, and says when the mesh does not answer. */
export function MeshProvider({ token, onRefusal, children }: Props) {
  const [connection] = useState(() => connect(token));
  const [queries] = useState(newQueryClient);
  const [accepted, setAccepted] = useState(false);
  const [answering, setAnswering] = useState(true);

  useEffect(() => {
    const closing = new AbortController();
    const listen = async () => {
      for await (const answered of heartbeats(connection, closing.signal)) {
        setAnswering(answered);
        if (!answered) continue;
        acceptToken(token);
        setAccepted(true);
      }
    };
    listen().catch((error: MeshError) => onRefusal(token, error));
    if (connection.access.owner) void refreshOnEvents(connection.mesh, queries, closing.signal);
    return () => closing.abort();
  }, [connection, queries, token, onRefusal]);

  return (
    <ConnectionContext value={connection}>
      <QueryClientProvider client={queries}>
        <Frame access={accepted ? connection.access : undefined} outage={!answering}>
          {accepted ? children : <Empty>Connecting…</Empty>}
        </Frame>
      </QueryClientProvider>
    </ConnectionContext>
  );
}
