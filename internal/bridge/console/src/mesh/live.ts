// Keeps the records on the page up to date: at once after a lifecycle event, and by polling for what has no event.
import type { LifecycleEvent, Mesh } from "@agentmesh/client";
import type { Query, QueryClient } from "@tanstack/react-query";
import type { Access } from "../access/access.ts";
import { pause } from "../pause.ts";

/** These operations read only the store, so repeating them wakes nothing and waits for no worker. */
const readsRecords = new Set(["env.get", "env.list", "env.budget", "turn.get", "turn.list", "session.list", "usage.summary", "queue.list"]);

/** The pause between two rounds of reads, which bounds the load of a page on a busy tenant. */
const restMs = 250;

/** Returns how often to read an operation again without an event. A scoped token gets no events. */
export function pollMs(operation: string, access: Access): number | false {
  if (!readsRecords.has(operation)) return false;
  return access.owner ? 5_000 : 1_500;
}

/** Reads the page's records again, for one environment or for all. */
export function refreshRecords(queries: QueryClient, environments?: ReadonlySet<string>): Promise<void> {
  const predicate = ({ queryKey }: Query) => {
    const [operation, request] = queryKey as [string, { environmentId?: string } | undefined];
    return readsRecords.has(operation) && (!environments || !request?.environmentId || environments.has(request.environmentId));
  };
  return queries.invalidateQueries({ predicate });
}

export async function refreshOnEvents(mesh: Mesh, queries: QueryClient, signal: AbortSignal): Promise<void> {
  let changed = new Set<string>();
  let refreshing = false;
  const refresh = async () => {
    refreshing = true;
    while (changed.size > 0 && !signal.aborted) {
      const environments = changed;
      changed = new Set();
      await refreshRecords(queries, environments);
      await pause(restMs);
    }
    refreshing = false;
  };
  // A watch ends only with an error that a retry of its cursor would not mend, so the next one begins afresh.
  for (; !signal.aborted; await pause(5_000)) {
    try {
      for await (const event of mesh.watch({ maxAgeMs: 1_000, signal })) {
        const environmentId = environmentOf(event);
        if (environmentId) changed.add(environmentId);
        if (!refreshing) void refresh();
      }
    } catch {
      // Polling covers the gap, and the heartbeat reports the cause.
    }
  }
}

function environmentOf(event: LifecycleEvent): string | undefined {
  switch (event.type) {
    case "agentmesh.env.status.v1":
      return event.data.environment.id;
    case "agentmesh.turn.status.v1":
    case "agentmesh.interaction.requested.v1":
      return event.data.controlRef.environmentId;
  }
}
