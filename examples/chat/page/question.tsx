// A user's messages: those that the chat has, and those that are still in the outbox.
import { useQuery } from "@tanstack/react-query";
import type { FileUIPart } from "ai";
import { Pencil } from "lucide-react";
import { useState, type ReactNode, type SubmitEvent } from "react";
import { wordsOf, type Message } from "./message.ts";
import { report } from "./notices.tsx";
import { outbox, type Letter } from "./outbox.ts";
import type { Project } from "./project.ts";

type Send = (letter: Letter) => Promise<void>;

interface Props {
  project: Project;
  message: Message;
  undone: boolean;
  sending: boolean;
  onSend: Send;
}

export function Question({ project, message, undone, sending, onSend }: Props) {
  const [mode, setMode] = useState<"shown" | "editing" | "edited">("shown");
  const words = wordsOf(message);
  if (mode === "editing") {
    return (
      <Editor letter={{ ...words, id: message.id, isEdit: true }} onSend={onSend} onClose={() => setMode("edited")}>
        <p className="hint">This takes back all that the agent has done since.</p>
        <button type="button" onClick={() => setMode("edited")}>
          Cancel
        </button>
      </Editor>
    );
  }
  return (
    <article className="question" data-undone={undone} aria-label="You">
      <div className="bubble">
        <p>{words.text}</p>
        {words.files.map((file, i) => (
          <Attachment key={i} project={project} file={file} />
        ))}
      </div>
      <footer>
        {sending && "Sending…"}
        {!sending && !undone && (
          <button className="quiet" autoFocus={mode === "edited"} onClick={() => setMode("editing")}>
            <Pencil /> Edit
          </button>
        )}
      </footer>
    </article>
  );
}

export function Unsent({ letter: { refusal, ...letter }, onSend }: { letter: Letter; onSend: Send }) {
  if (refusal) {
    return (
      <Editor letter={letter} onSend={onSend}>
        <p className="failure" role="alert">
          Not sent: {refusal}
        </p>
        <button type="button" onClick={() => outbox.remove(letter.id).catch(report)}>
          Discard
        </button>
      </Editor>
    );
  }
  return (
    <article className="question" aria-label="You">
      <div className="bubble">
        <p>{letter.text}</p>
      </div>
      <footer>Sending…</footer>
    </article>
  );
}

function Editor({ letter, onSend, onClose, children }: { letter: Letter; onSend: Send; onClose?: () => void; children: ReactNode }) {
  const [text, setText] = useState(letter.text);
  function submit(event: SubmitEvent) {
    event.preventDefault();
    onSend({ ...letter, text }).then(onClose, report);
  }
  return (
    <form className="editor" onSubmit={submit} onKeyDown={({ key }) => key === "Escape" && onClose?.()}>
      <textarea
        aria-label="Edited text"
        required
        autoFocus={Boolean(onClose)}
        value={text}
        onChange={(event) => setText(event.target.value)}
      />
      {children}
      <button className="primary">Send again</button>
    </form>
  );
}

function Attachment({ project, file }: { project: Project; file: FileUIPart }) {
  const { url, mediaType, filename = "file" } = file;
  const isStored = url.startsWith("attachment:");
  const stored = useQuery({ queryKey: ["file", isStored && url], queryFn: () => project.transport.fileUrl(file), enabled: isStored });
  // Only a file that the message holds is shown. Any other URL could lead anywhere.
  const source = url.startsWith("data:") ? url : stored.data;
  const isPicture = source && mediaType.startsWith("image/");
  return (
    <a href={source} download={filename}>
      {isPicture ? <img src={source} alt={filename} /> : filename}
    </a>
  );
}
