// The message that is being written in a session.
import type { Part } from "@agentmesh/client";
import { changeDraft, useDraft } from "../storage.ts";
import { CopyButton } from "../ui/parts.tsx";
import type { Message } from "./send.ts";

export interface Draft extends Pick<Message, "text" | "files"> {
  /** A message that was taken back may have arrived. It keeps its id until it is changed, so sending it again cannot run it twice. */
  turnId?: string | undefined;
}

export const blank: Draft = { text: "", files: [] };
export const distinct = (files: Part[]) => [...new Map(files.map((file) => [file.url, file])).values()];
const nameOf = (environmentId: string, sessionId = "") => `draft.${environmentId}.${sessionId}`;

export function useMessageDraft(environmentId: string, sessionId: string | undefined): [Draft, (change: (old: Draft) => Draft) => void] {
  const [draft, change] = useDraft(nameOf(environmentId, sessionId), blank);
  return [draft, (edit) => change((old) => ({ ...edit(old), turnId: undefined }))];
}

/** Puts a message back in its composer, before anything that has been typed there since. */
export function redraft({ environmentId, sessionId, text, files, turnId }: Message): void {
  changeDraft(nameOf(environmentId, sessionId), blank, (draft) =>
    draft === blank ? { text, files, turnId } : { text: `${text}\n\n${draft.text}`, files: distinct([...files, ...draft.files]) },
  );
}

/** Shows a draft that can no longer be sent, so that its text is not lost with its environment. */
export function LeftDraft({ environmentId, sessionId }: { environmentId: string; sessionId: string | undefined }) {
  const [{ text }, change] = useMessageDraft(environmentId, sessionId);
  if (!text) return null;
  return (
    <div className="composer">
      <textarea readOnly aria-label="Your draft" value={text} />
      <div className="row">
        <small className="muted grow">This draft cannot be sent here.</small>
        <CopyButton text={text} label="Copy the draft" />
        <button className="quiet" onClick={() => change(() => blank)}>
          Discard
        </button>
      </div>
    </div>
  );
}
