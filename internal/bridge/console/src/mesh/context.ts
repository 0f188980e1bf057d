import type { Mesh } from "@agentmesh/client";
import { createContext, use } from "react";
import type { Access } from "../access/access.ts";
import type { Logs } from "../conversation/log.ts";

export interface Connection {
  /** It repeats a request through an outage, until that is aborted. It is for actions and streams. */
  mesh: Mesh;
  /** It makes one attempt. It is for queries, which show why they failed while they try again. */
  once: Mesh;
  access: Access;
  logs: Logs;
}

export const ConnectionContext = createContext<Connection | undefined>(undefined);

export function useConnection(): Connection {
  const connection = use(ConnectionContext);
  if (!connection) throw new Error("this component must be inside a MeshProvider");
  return connection;
}

export const useAccess = () => useConnection().access;
