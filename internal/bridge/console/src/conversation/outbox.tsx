// Messages wait in the browser's storage until the mesh has admitted them, so neither an outage nor a reload loses one.
import { useQueryClient } from "@tanstack/react-query";
import { useEffect, useMemo } from "react";
import { canStartTurns } from "../access/access.ts";
import { useConnection } from "../mesh/context.ts";
import { refreshRecords } from "../mesh/live.ts";
import { shared, unsent, useStored } from "../storage.ts";
import { explain, hourMs } from "../ui/format.ts";
import { send, type Message } from "./send.ts";

const prefix = `${unsent}message.`;
/** Whoever wrote a message longer ago than this may no longer want it to run. */
const patienceMs = hourMs;

export const post = (message: Message) => shared.set(prefix + message.turnId, JSON.stringify(message));
export const withdraw = ({ turnId }: Message) => shared.set(prefix + turnId, undefined);

/** Returns the waiting messages, oldest first. */
export function useOutbox(): Message[] {
  const stored = useStored(
    () =>
      `[${shared
        .keys(prefix)
        .flatMap((key) => shared.get(key) ?? [])
        .join()}]`,
  );
  return useMemo(() => (JSON.parse(stored) as Message[]).sort((a, b) => a.at - b.at), [stored]);
}

/** Sends each environment's messages in order, whichever page is open. */
export function OutboxSender() {
  const { access } = useConnection();
  const due = useOutbox().filter((message) => !message.refusal && canStartTurns(access, message.environmentId));
  const firsts = new Map(due.toReversed().map((message) => [message.environmentId, message]));
  return [...firsts.values()].map((message) => <Sending key={message.turnId} stored={JSON.stringify(message)} />);
}

/** It takes the message as text, which stays the same value while the outbox changes around it. */
function Sending({ stored }: { stored: string }) {
  const { mesh } = useConnection();
  const queries = useQueryClient();
  useEffect(() => {
    const message = JSON.parse(stored) as Message;
    const withdrawn = new AbortController();
    const leftMs = message.at + patienceMs - Date.now();
    const signal = AbortSignal.any([withdrawn.signal, leftMs > 0 ? AbortSignal.timeout(leftMs) : AbortSignal.abort()]);
    const admitted = async () => {
      // The turn takes the message's place on the page before the message leaves it.
      await refreshRecords(queries, new Set([message.environmentId]));
      withdraw(message);
    };
    send(mesh, message, signal).then(admitted, (error: unknown) => {
      if (!withdrawn.signal.aborted) post({ ...message, refusal: signal.aborted ? "It waited for the mesh for an hour." : explain(error) });
    });
    return () => withdrawn.abort();
  }, [stored, mesh, queries]);
  return null;
}
