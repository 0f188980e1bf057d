import { maxAttachmentBytes, type Environment } from "@agentmesh/client";
import { ArrowUp, Paperclip, X } from "lucide-react";
import { useRef, useState, type KeyboardEvent } from "react";
import { useAction } from "../mesh/action.ts";
import { FileButton } from "../ui/file-button.tsx";
import { verbatim } from "../ui/form.tsx";
import { newKey } from "../ui/format.ts";
import { IconButton, Problem } from "../ui/parts.tsx";
import { blank, distinct, useMessageDraft } from "./draft.tsx";
import { post } from "./outbox.tsx";
import { isShell, sessionName } from "./sessions.tsx";

const maxPromptBytes = 512 << 10;

interface Props {
  environment: Environment;
  sessionId: string | undefined;
  /** The session has an open turn. */
  busy: boolean;
  onSend: () => void;
}

export function Composer({ environment, sessionId, busy, onSend }: Props) {
  const [environmentId, command] = [environment.id, isShell(environment)];
  const [draft, change] = useMessageDraft(environmentId, sessionId);
  const [complaint, setComplaint] = useState<string>();
  const upload = useAction("The upload");
  const box = useRef<HTMLTextAreaElement>(null);

  const submit = (interrupt: boolean) => {
    if (!draft.text.trim() && draft.files.length === 0) return;
    if (upload.busy) return setComplaint("Wait for the upload to end.");
    if (new Blob([draft.text]).size > maxPromptBytes) return setComplaint("A message can be at most 512 KiB. Put the rest in a file.");
    post({ ...draft, turnId: draft.turnId ?? newKey(), environmentId, sessionId, interrupt, command, at: Date.now() });
    change(() => blank);
    setComplaint(undefined);
    box.current?.focus();
    onSend();
  };

  const attach = (files: File[]) => {
    const large = files.find(({ size }) => size > maxAttachmentBytes);
    if (large) return setComplaint(`"${large.name}" is larger than 20 MiB. Upload it under Files, and name its path.`);
    if (upload.busy) return setComplaint("Wait for the upload to end.");
    setComplaint(undefined);
    void upload.run(async (mesh, options) => {
      for (const file of files) {
        const part = await mesh.attachFile(environmentId, file, options);
        change((old) => ({ ...old, files: distinct([...old.files, part]) }));
      }
    });
  };

  const take = (event: { preventDefault(): void }, { files }: DataTransfer) => {
    if (command || files.length === 0) return;
    event.preventDefault();
    attach([...files]);
  };

  const press = (event: KeyboardEvent) => {
    // A phone's keyboard has no Shift+Enter, so Enter begins a new line there.
    if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing || matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    submit(sessionId !== undefined && (event.ctrlKey || event.metaKey));
  };

  return (
    <div className="composer" onDragOver={(event) => event.preventDefault()} onDrop={(event) => take(event, event.dataTransfer)}>
      {draft.files.length > 0 && (
        <div className="row">
          {draft.files.map(({ url, filename = "file" }) => (
            <span key={url} className="chip">
              <span className="clip">{filename}</span>
              <IconButton
                icon={X}
                label={`Remove ${filename}`}
                onClick={() => change((old) => ({ ...old, files: old.files.filter((file) => file.url !== url) }))}
              />
            </span>
          ))}
        </div>
      )}
      <textarea
        ref={box}
        rows={2}
        value={draft.text}
        aria-label={command ? "Command" : "Prompt"}
        aria-keyshortcuts="/"
        placeholder={command ? "Run a command" : "Ask the agent"}
        {...(command && { ...verbatim, className: "mono" })}
        onChange={({ target }) => change((old) => ({ ...old, text: target.value }))}
        onKeyDown={press}
        // A spreadsheet's cells come both as text and as a picture, and the text is what is meant.
        onPaste={(event) => event.clipboardData.types.includes("text/plain") || take(event, event.clipboardData)}
      />
      <Problem error={complaint ?? upload.error} />
      <div className="row">
        {!command && <FileButton icon={Paperclip} label="Attach files" aria-busy={upload.busy} onChoose={attach} />}
        <small className="muted grow clip">{sessionId && `Session ${sessionName(sessionId)}`}</small>
        {upload.busy && (
          <button className="quiet" onClick={upload.giveUp}>
            Cancel the upload
          </button>
        )}
        {busy && sessionId && (
          <button title="Cancel the open turns, and run this now (Ctrl+Enter)" onClick={() => submit(true)}>
            Interrupt
          </button>
        )}
        <button className="primary" onClick={() => submit(false)}>
          <ArrowUp />
          {busy && sessionId ? "Queue" : command ? "Run" : "Send"}
        </button>
      </div>
    </div>
  );
}
