// The chat's page. It gets a scoped token from server.ts, and then talks directly to the mesh.
import { Mesh, MeshChatTransport, type ChatData, type ChatMetadata } from "@agentmesh/client";
import { useChat } from "@ai-sdk/react";
import type { UIMessage } from "ai";
import { useState, type MouseEvent } from "react";
import { createRoot } from "react-dom/client";

type Message = UIMessage<ChatMetadata, ChatData>;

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
const transport = new MeshChatTransport(new Mesh({ url, token: session }), environmentId);
const history = await transport.history(id);

function Chat() {
  const { messages, sendMessage, status, error } = useChat<Message>({ id, transport, messages: history, resume: true });
  const busy = status === "submitted" || status === "streaming";
  return (
    <>
      {messages.map((message) => (
        <article key={message.id} className={message.role}>
          {message.parts.map((part, i) => <Part key={i} part={part} />)}
          {message.metadata?.status === "cancelled" && <i>Stopped</i>}
        </article>
      ))}
      {error && <p role="alert">{error.message}</p>}
      <form action={(form) => void sendMessage({ text: String(form.get("text")) })}>
        <input name="text" aria-label="Message" required autoFocus />
        <button disabled={busy}>Send</button>
        {busy && <button type="button" onClick={() => void transport.stop(id)}>Stop</button>}
      </form>
    </>
  );
}

function Part({ part }: { part: Message["parts"][number] }) {
  switch (part.type) {
    case "text":
      return <p className="text">{part.text}</p>;
    case "reasoning":
      return <p><i>{part.text}</i></p>;
    case "data-stderr":
      return <pre>{part.data}</pre>;
    case "dynamic-tool":
      return (
        <p>
          <code>{part.toolName} {JSON.stringify(part.input)}</code> {part.state}{" "}
          {part.state === "approval-requested" && <Approval approvalId={part.approval.id} />}
        </p>
      );
    default:
      return null;
  }
}

function Approval({ approvalId }: { approvalId: string }) {
  const [failure, setFailure] = useState("");
  const answer = (allowed: boolean) => (click: MouseEvent) => {
    // Ignore the second click of a double click. It could land on the next request, which appears in the same place.
    if (click.detail <= 1) transport.approve(approvalId, allowed).catch((error: unknown) => setFailure(String(error)));
  };
  return (
    <>
      <button onClick={answer(true)}>Allow</button>
      <button onClick={answer(false)}>Deny</button>
      {failure && <span role="alert">{failure}</span>}
    </>
  );
}

root.render(<Chat />);
