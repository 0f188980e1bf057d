import type { LifecycleEvent } from "@agentmesh/client";
import { unlessDenied, type Page } from "./dom.ts";

/** Covers the time that a request takes to arrive. */
const marginMs = 5_000;

/** Loads a page's data, and then passes on every change since the load began. A scoped token gets no changes. */
export async function loadAndWatch(
  { mesh, signal }: Page,
  load: () => Promise<void>,
  apply: (event: LifecycleEvent) => unknown,
): Promise<void> {
  const began = Date.now();
  await load();
  try {
    for await (const event of mesh.watch({ maxAgeMs: Date.now() - began + marginMs, signal })) await apply(event);
  } catch (error) {
    unlessDenied(error);
  }
}
