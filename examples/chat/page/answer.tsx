// An agent's answer: its parts, how it ended, and what the user can do about it.
import type { ChatMetadata } from "@agentmesh/client";
import { useIsMutating, useMutation } from "@tanstack/react-query";
import { FileDiff, Redo2, RefreshCw, Undo2 } from "lucide-react";
import { hasBegun, isOpen, isUndone, type Message } from "./message.ts";
import { report } from "./notices.tsx";
import { Parts } from "./parts.tsx";
import type { Project } from "./project.ts";

interface Props {
  project: Project;
  message: Message;
  queued: boolean;
  /** The mesh restores nothing while a turn is open. */
  canRestore: boolean;
  /** No later answer is in effect. */
  isLatest: boolean;
  onShowChanges(runId: string): void;
}

export function Answer({ project, message, queued, canRestore, isLatest, onShowChanges }: Props) {
  const { id, metadata } = message;
  const undone = isUndone(message);
  const restore = useMutation({ mutationFn: () => (undone ? project.redo(id) : project.undo(id)), onError: report });
  const retry = () => project.chat.regenerate({ messageId: id }).catch(report);
  const blocked = useIsMutating() > 0 || !canRestore;
  // A button that is truly disabled would lose the keyboard's focus.
  const unlessBlocked = (action: () => void) => ({ "aria-disabled": blocked, onClick: blocked ? undefined : action });

  return (
    <article className="answer" aria-label="Agent">
      <Parts parts={message.parts} transport={project.transport} />
      {metadata?.status === "failed" && <p className="failure">{failureOf(metadata)}</p>}
      {isOpen(message) ? (
        <footer className={queued ? "" : "working"}>{queued ? "Queued" : "Working…"}</footer>
      ) : (
        <footer>
          {undone && <span className="tag">Undone</span>}
          {!undone && metadata?.status === "cancelled" && <span className="tag">Stopped</span>}
          {!undone && hasBegun(message) && (
            <button className="quiet" onClick={() => onShowChanges(id)}>
              <FileDiff /> See changes
            </button>
          )}
          {(undone ? isLatest : hasBegun(message)) && (
            <button className="quiet" {...unlessBlocked(() => restore.mutate())}>
              {undone ? (
                <>
                  <Redo2 /> Redo
                </>
              ) : (
                <>
                  <Undo2 /> {isLatest ? "Undo" : "Undo from here"}
                </>
              )}
              {restore.isPending && "…"}
            </button>
          )}
          {!undone && isLatest && metadata?.reason !== "budget_exceeded" && (
            <button className="quiet" {...unlessBlocked(retry)}>
              <RefreshCw /> Retry
            </button>
          )}
        </footer>
      )}
    </article>
  );
}

function failureOf({ reason, error }: ChatMetadata): string {
  if (reason === "budget_exceeded") return "The budget ran out before this answer was finished. What the agent had done by then is saved.";
  if (reason === "interrupted" || reason === "host_lost") return "The machine was lost during this answer. Your earlier work is safe.";
  return `This answer failed: ${error ?? reason}`;
}
