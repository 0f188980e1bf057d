// The chat's page. It gets a scoped token from server.ts, and then talks directly to the mesh.
import { Mesh, MeshChatTransport, MeshError } from "@agentmesh/client";
import { useChat } from "@ai-sdk/react";
import { convertFileListToFileUIParts } from "ai";
import { useRef, useState, type SubmitEvent } from "react";
import { createRoot } from "react-dom/client";
import { Part, type Message } from "./parts.tsx";

async function session(): Promise<{ url: string[]; environmentId: string; token: string }> {
  const response = await fetch("/session", { method: "POST" });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const root = createRoot(document.querySelector("#app") ?? document.body);
const { url, environmentId } = await session().catch((error: unknown) => {
  root.render(<p role="alert">{String(error)}</p>);
  throw error;
});
const id = location.hash.slice(1) || "main";
const transport = new MeshChatTransport(new Mesh({ url, token: session }), environmentId, {
  interrupt: true,
  canAnswer: ["permission", "question", "plan"],
  interactionTimeoutMs: 30 * 60_000,
});
const history = await transport.history(id);

function Chat() {
  const [draft, setDraft] = useState("");
  const [editing, setEditing] = useState<Message>();
  const [refusal, setRefusal] = useState("");
  const lastSent = useRef("");
  const chat = useChat<Message>({ id, transport, messages: history, resume: true, onError: (error) => void recover(error) });
  const busy = chat.status === "submitted" || chat.status === "streaming";

  // useChat changes its messages before the mesh has agreed. After a refusal, show the chat as it really is.
  async function recover(error: Error) {
    if (!(error instanceof MeshError)) return;
    setRefusal(error.message);
    setDraft((typed) => typed || lastSent.current);
    if (error.retryable) return;
    await chat.stop();
    chat.setMessages(await transport.history(id));
    await chat.resumeStream();
  }

  async function send(event: SubmitEvent<HTMLFormElement>) {
    event.preventDefault();
    const form = event.currentTarget;
    const kept = editing?.parts.filter((part) => part.type === "file") ?? [];
    const added = await convertFileListToFileUIParts(form.querySelector<HTMLInputElement>("[type=file]")?.files ?? undefined);
    form.reset();
    lastSent.current = draft;
    edit(undefined);
    await chat.sendMessage({ parts: [{ type: "text", text: draft }, ...kept, ...added], ...(editing && { messageId: editing.id }) });
  }

  function edit(message: Message | undefined) {
    setEditing(message);
    setDraft(message?.parts.map((part) => (part.type === "text" ? part.text : "")).join("") ?? "");
    setRefusal("");
  }

  function regenerate(message: Message) {
    setRefusal("");
    lastSent.current = "";
    void chat.regenerate({ messageId: message.id });
  }

  return (
    <>
      {chat.messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, i) => <Part key={i} part={part} transport={transport} />)}
          <footer>
            {message.metadata?.status === "cancelled" && <i>{message.metadata.reason === "superseded" ? "Interrupted" : "Stopped"}</i>}
            {message.metadata?.status === "failed" && <i role="alert">{message.metadata.error}</i>}
            {message.role === "user"
              ? <button onClick={() => edit(message)}>Edit</button>
              : <button onClick={() => regenerate(message)}>Regenerate</button>}
          </footer>
        </article>
      ))}
      {refusal && <p role="alert">{refusal}</p>}
      <form className="composer" onSubmit={(event) => void send(event)}>
        {editing && <i>This replaces the message, and takes back all that the agent has done since.</i>}
        <textarea aria-label="Message" required autoFocus value={draft} onChange={(event) => setDraft(event.target.value)} />
        <input type="file" aria-label="Attach" multiple />
        <button>{busy && !editing ? "Interrupt and send" : "Send"}</button>
        {editing && <button type="button" onClick={() => edit(undefined)}>Cancel</button>}
        {busy && <button type="button" onClick={() => void transport.stop(id)}>Stop</button>}
      </form>
    </>
  );
}

root.render(<Chat />);
