// The user's side of a turn.
import type { Part } from "@agentmesh/client";
import { useQuery } from "@tanstack/react-query";
import { Paperclip } from "lucide-react";
import { warnOfGivingUp } from "../mesh/action.ts";
import { useConnection } from "../mesh/context.ts";
import { explain } from "../ui/format.ts";
import { notify } from "../ui/notices.tsx";
import { Problem } from "../ui/parts.tsx";
import { isPicture, Picture } from "../ui/picture.tsx";
import { save } from "../ui/save.ts";
import { WholeOutput } from "../text/output.tsx";
import { redraft } from "./draft.tsx";
import { post, withdraw } from "./outbox.tsx";
import type { Message } from "./send.ts";

/** A longer prompt is a pasted log, and is shown like one. */
const longPrompt = 20_000;

interface Props {
  environmentId: string;
  text: string;
  files: Part[];
  command: boolean;
}

export function Prompt({ environmentId, text, files, command }: Props) {
  return (
    <div className={command ? "prompt command" : "prompt"}>
      {text.length > longPrompt ? <WholeOutput text={text} filename="prompt.txt" fromStart /> : <div className="said">{text}</div>}
      {files.length > 0 && (
        <div className="row">
          {files.map((part, i) => (
            <Attached key={i} environmentId={environmentId} part={part} />
          ))}
        </div>
      )}
    </div>
  );
}

function Attached({ environmentId, part }: { environmentId: string; part: Part }) {
  const { once } = useConnection();
  const name = part.filename ?? part.path ?? part.type;
  const stored = part.url?.startsWith("attachment:") ?? false;
  const { data: picture } = useQuery({
    queryKey: ["attachment", environmentId, part.url],
    queryFn: ({ signal }) => once.attachment(environmentId, part, { signal }),
    enabled: stored && isPicture(part.mediaType),
    staleTime: Infinity,
  });
  const download = () =>
    once.attachment(environmentId, part).then(
      (blob) => save(name, [blob]),
      (error: unknown) => notify(explain(error)),
    );
  return (
    <button className="chip" disabled={!stored} title={name} onClick={download}>
      {picture ? (
        <Picture blob={picture} name={name} />
      ) : (
        <>
          <Paperclip />
          <span className="clip">{name}</span>
        </>
      )}
    </button>
  );
}

/** A message in the outbox. */
export function Unsent({ message }: { message: Message }) {
  const takeBack = () => {
    if (!message.refusal) warnOfGivingUp("The message");
    redraft(message);
    withdraw(message);
  };
  return (
    <article className="turn unsent">
      <Prompt {...message} />
      <Problem error={message.refusal && `Not sent. ${message.refusal}`} />
      <div className="row outcome">
        <span className="grow">{!message.refusal && "Sending…"}</span>
        {message.refusal && (
          <button className="quiet" onClick={() => post({ ...message, at: Date.now(), refusal: undefined })}>
            Send again
          </button>
        )}
        <button className="quiet" onClick={takeBack}>
          Take back
        </button>
      </div>
    </article>
  );
}
