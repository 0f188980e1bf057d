// The parts of an answer.
import type { MeshChatTransport } from "@agentmesh/client";
import type { DynamicToolUIPart } from "ai";
import { Check, Loader, X } from "lucide-react";
import { memo, useState } from "react";
import type { Part } from "./message.ts";
import { Approval, Interaction } from "./requests.tsx";
import { Markdown, Output } from "./text.tsx";

const partsAtOnce = 60;

export const Parts = memo(function Parts({ parts, transport }: { parts: Part[]; transport: MeshChatTransport }) {
  const [shown, setShown] = useState(partsAtOnce);
  const joined = joinStderr(parts);
  const hidden = Math.max(0, joined.length - shown);
  return (
    <>
      {hidden > 0 && <button onClick={() => setShown(shown + partsAtOnce)}>Show earlier steps ({hidden.toLocaleString()})</button>}
      {joined.slice(hidden).map((part, i) => (
        <OnePart key={hidden + i} part={part} transport={transport} />
      ))}
    </>
  );
});

function joinStderr(parts: Part[]): Part[] {
  const joined: Part[] = [];
  for (const part of parts) {
    const before = joined.at(-1);
    if (part.type !== "data-stderr" || before?.type !== "data-stderr") joined.push(part);
    else joined[joined.length - 1] = { ...part, data: before.data + part.data };
  }
  return joined;
}

function OnePart({ part, transport }: { part: Part; transport: MeshChatTransport }) {
  switch (part.type) {
    case "text":
      return <Markdown text={part.text} />;
    case "reasoning":
      return (
        <details className="step">
          <summary>Thoughts</summary>
          <Output text={part.text} />
        </details>
      );
    case "dynamic-tool":
      return <Tool part={part} transport={transport} />;
    case "data-stderr":
      return <Output text={part.data} />;
    case "data-warning":
      return <p className="hint">{part.data.message}</p>;
    case "data-plan":
      return (
        <ul className="todo">
          {part.data.entries.map(({ content, status }, i) => (
            <li key={i} className={status}>
              {content}
            </li>
          ))}
        </ul>
      );
    case "data-interaction":
      return <Interaction interaction={part.data} transport={transport} />;
    default:
      return null;
  }
}

const textOf = (value: unknown) => (typeof value === "string" ? value : JSON.stringify(value, null, 2));

function Tool({ part, transport }: { part: DynamicToolUIPart; transport: MeshChatTransport }) {
  const { state, toolName, title, input, output, errorText } = part;
  const failed = state === "output-error" || state === "output-denied";
  const progress = state === "output-available" ? <Check aria-label="Done" /> : <Loader aria-label="Running" />;
  return (
    <>
      <details className="step" open={state === "approval-requested"}>
        <summary>
          {failed ? <X aria-label="Failed" /> : progress} <b>{toolName}</b> {title !== toolName && title}
        </summary>
        <Output text={textOf(input)} />
        {Boolean(output ?? errorText) && <Output text={textOf(output ?? errorText)} />}
      </details>
      {part.state === "approval-requested" && <Approval id={part.approval.id} transport={transport} />}
    </>
  );
}
