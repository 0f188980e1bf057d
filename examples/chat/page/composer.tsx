import { convertFileListToFileUIParts, generateId, type FileUIPart } from "ai";
import { ArrowUp, Paperclip, Square, X } from "lucide-react";
import { useRef, useState, type ChangeEvent, type KeyboardEvent, type SubmitEvent } from "react";
import { report } from "./notices.tsx";
import type { Letter } from "./outbox.ts";
import { storageKey } from "./store.ts";

/** A tab keeps its own draft through a reload, and a new tab begins with the last one. */
function useDraft(): [string, (text: string) => void] {
  const key = storageKey("draft");
  const [draft, setDraft] = useState(() => sessionStorage.getItem(key) ?? localStorage.getItem(key) ?? "");
  return [
    draft,
    (text) => {
      setDraft(text);
      for (const storage of [sessionStorage, localStorage]) storage.setItem(key, text);
    },
  ];
}

interface Props {
  onSend(letter: Letter): Promise<void>;
  /** It is given while the agent is at work. */
  onStop: (() => unknown) | undefined;
  takesFiles: boolean;
}

export function Composer({ onSend, onStop, takesFiles }: Props) {
  const [text, setText] = useDraft();
  const [files, setFiles] = useState<FileUIPart[]>([]);
  const box = useRef<HTMLTextAreaElement>(null);

  function submit(event: SubmitEvent) {
    event.preventDefault();
    box.current?.focus();
    if (!text.trim()) return;
    setText("");
    setFiles([]);
    onSend({ id: generateId(), text, files }).catch((error: Error) => {
      setText(text);
      setFiles(files);
      report(error);
    });
  }

  function sendOnEnter(event: KeyboardEvent<HTMLTextAreaElement>) {
    if (event.key !== "Enter" || event.shiftKey || event.nativeEvent.isComposing) return;
    event.preventDefault();
    event.currentTarget.form?.requestSubmit();
  }

  async function attach({ target }: ChangeEvent<HTMLInputElement>) {
    const added = await convertFileListToFileUIParts(target.files ?? undefined);
    target.value = "";
    setFiles((before) => [...before, ...added]);
  }

  function stop() {
    onStop?.();
    box.current?.focus();
  }

  return (
    <form className="composer" onSubmit={submit}>
      <textarea
        ref={box}
        aria-label="Message"
        placeholder={onStop ? "Say what comes next…" : "Describe a change…"}
        autoFocus
        value={text}
        onChange={(event) => setText(event.target.value)}
        onKeyDown={sendOnEnter}
      />
      <div className="tools">
        {takesFiles && (
          <label className="attach">
            <Paperclip /> Attach <input className="unseen" type="file" multiple onChange={(event) => attach(event).catch(report)} />
          </label>
        )}
        {files.map((file, i) => (
          <button key={i} type="button" aria-label={`Remove ${file.filename}`} onClick={() => setFiles(files.toSpliced(i, 1))}>
            {file.filename} <X />
          </button>
        ))}
        <span className="gap" />
        {onStop && (
          <button type="button" onClick={stop}>
            <Square /> Stop
          </button>
        )}
        <button className="primary">
          <ArrowUp /> Send
        </button>
      </div>
    </form>
  );
}
