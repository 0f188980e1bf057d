import type { Mesh } from "@agentmesh/client";
import { useQueryClient } from "@tanstack/react-query";
import { useEffect, useRef, useState } from "react";
import { notify } from "../ui/notices.tsx";
import { useConnection } from "./context.ts";
import { refreshRecords } from "./live.ts";

/** Sends requests that change something. It must pass `options` on to each. */
export type Work = (mesh: Mesh, options: { signal: AbortSignal }) => Promise<unknown>;

export interface Action {
  /** Does the work in place of any that is still being repeated, and reports whether it succeeded. */
  run(work: Work): Promise<boolean>;
  /** Stops repeating the work, and tells the user that it may have happened. */
  giveUp(): void;
  busy: boolean;
  error: unknown;
}

export function warnOfGivingUp(what: string): void {
  notify(`${what} was cancelled and will not be sent again. It may have happened already, if an attempt reached the mesh.`);
}

/**
 * Returns a way to change something in the mesh. The work is repeated through an outage, but only for as long as its
 * component is on the page, so that nothing happens later which the user has turned away from.
 *
 * @param what names the action to the user.
 * @param changes are the operations whose replies it outdates, beside the records.
 */
export function useAction(what: string, changes: string[] = []): Action {
  const { mesh } = useConnection();
  const queries = useQueryClient();
  const running = useRef<AbortController>(undefined);
  const startedAt = useRef("");
  const [state, setState] = useState<{ busy: boolean; error?: unknown }>({ busy: false });

  useEffect(
    () => () => {
      // A control also leaves the page when its work has taken effect, which needs no warning. Going elsewhere does.
      if (running.current && location.hash !== startedAt.current) warnOfGivingUp(what);
      running.current?.abort();
      running.current = undefined;
      setState({ busy: false });
    },
    [what],
  );

  const giveUp = () => {
    if (!running.current) return;
    warnOfGivingUp(what);
    running.current.abort();
    running.current = undefined;
    setState({ busy: false });
  };

  const run = async (work: Work) => {
    giveUp();
    const controller = (running.current = new AbortController());
    startedAt.current = location.hash;
    setState({ busy: true });
    const failure = await work(mesh, { signal: controller.signal }).then(
      () => undefined,
      (error: unknown) => ({ error }),
    );
    if (controller.signal.aborted) return false;
    running.current = undefined;
    setState({ busy: false, ...failure });
    void refreshRecords(queries);
    for (const operation of changes) void queries.invalidateQueries({ queryKey: [operation] });
    return !failure;
  };
  return { run, giveUp, busy: state.busy, error: state.error };
}
