// The parts of a message.
import type { ChatData, ChatMetadata, MeshChatTransport } from "@agentmesh/client";
import type { FileUIPart, UIMessage } from "ai";
import { useEffect, useState } from "react";
import { Approval, Interaction } from "./requests.tsx";

export type Message = UIMessage<ChatMetadata, ChatData>;

export function Part({ part, transport }: { part: Message["parts"][number]; transport: MeshChatTransport }) {
  switch (part.type) {
    case "text":
      return <p className="text">{part.text}</p>;
    case "reasoning":
      return <p><i>{part.text}</i></p>;
    case "file":
      return <File file={part} transport={transport} />;
    case "data-stderr":
      return <pre>{part.data}</pre>;
    case "data-warning":
      return <p><i>{part.data.message}</i></p>;
    case "data-plan":
      return <ul className="todo">{part.data.entries.map(({ content, status }, i) => <li key={i} className={status}>{content}</li>)}</ul>;
    case "data-interaction":
      return <Interaction interaction={part.data} transport={transport} />;
    case "dynamic-tool":
      return (
        <p>
          <code>{part.toolName} {JSON.stringify(part.input)}</code> {part.state}{" "}
          {part.state === "approval-requested" && <Approval id={part.approval.id} transport={transport} />}
        </p>
      );
    default:
      return null;
  }
}

function File({ file, transport }: { file: FileUIPart; transport: MeshChatTransport }) {
  const { url, mediaType, filename = "file" } = file;
  const [source, setSource] = useState<string>();
  useEffect(() => {
    transport.fileUrl({ url, mediaType }).then(setSource, () => setSource(undefined));
  }, [transport, url, mediaType]);
  return <a href={source} download={filename}>{mediaType.startsWith("image/") ? <img src={source} alt={filename} /> : filename}</a>;
}
