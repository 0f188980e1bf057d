// An agent's request for permission, question or plan, while it is open and once it has ended.
import { MeshError, type Answer, type InteractionEnd, type InteractionRequest } from "@agentmesh/client";
import { useEffect, useRef, useState, type MouseEvent } from "react";
import { useAction } from "../mesh/action.ts";
import { useAccess } from "../mesh/context.ts";
import { changeDraft, useDraft } from "../storage.ts";
import { CodeBlock, Markdown } from "../text/markdown.tsx";
import { Fold } from "../ui/fold.tsx";
import { duration, revealed } from "../ui/format.ts";
import { Badge, Facts, Problem } from "../ui/parts.tsx";
import { answersIn, choicesFor, verdictOf, type Choice } from "./answers.ts";
import { AnswerControl, firstEntry, valueOf, type Entry } from "./fields.tsx";
import { useHold } from "./hold.ts";
import { ToolInput } from "./tool.tsx";

const untouched: Record<string, Entry> = {};

interface Props {
  request: InteractionRequest;
  end: InteractionEnd | undefined;
}

export function Request({ request, end }: Props) {
  const { id, kind, title, body, timeoutMs } = request;
  const { runId } = request.binding;
  const { control } = useAccess();
  const action = useAction("The earlier answer");
  const [tried, setTried] = useState<Choice>();
  const self = useRef<HTMLDivElement>(null);
  const draftName = `answer.${runId}.${id}`;
  useEffect(() => {
    if (end) changeDraft(draftName, untouched, () => untouched);
  }, [end, draftName]);

  const send = (choice: Choice, filledIn: () => Answer) =>
    action.run(async (mesh, options) => {
      const answer = choice.answer?.(filledIn());
      setTried(choice);
      await (answer ? mesh.answer(runId, id, answer, options) : mesh.decline(runId, id, options));
      // The buttons are about to go, and would take the focus with them.
      if (document.activeElement === document.body || self.current?.contains(document.activeElement))
        self.current?.focus({ preventScroll: true });
    });
  const lost = tried && action.error instanceof MeshError && action.error.code === "failed_precondition";

  return (
    <div ref={self} className={end ? "request" : "request open"} role="group" aria-label={title} tabIndex={-1}>
      {end ? (
        <Ended request={request} end={end} />
      ) : (
        <>
          <b>{revealed(title)}</b>
          {kind === "permission" ? <Call request={request} /> : body && <Markdown text={body} />}
          {control ? (
            <Form request={request} draftName={draftName} sending={action.busy ? tried?.label : undefined} send={send} />
          ) : (
            <p className="muted">It waits for an answer, which this link cannot give.</p>
          )}
          {timeoutMs && <small className="muted">It counts as declined after {duration(timeoutMs)} without an answer.</small>}
        </>
      )}
      {lost && end ? (
        <Problem error={`Your answer, "${tried.label}", came too late and was not used.`} />
      ) : (
        !end && <Problem error={action.error} />
      )}
    </div>
  );
}

/** Shows what is to be allowed, letter for letter. The preview of an edit says all that its input does. */
function Call({ request: { subject, body } }: Pick<Props, "request">) {
  const input = subject?.input ?? {};
  const isEdit = body && /^(edit|write)$/i.test(subject?.toolName ?? "");
  return (
    <>
      {body && <CodeBlock code={revealed(body)} language={isEdit ? "diff" : ""} />}
      {isEdit ? (
        <Fold className="muted" summary="The tool's input">
          <ToolInput input={input} />
        </Fold>
      ) : (
        <ToolInput input={input} />
      )}
    </>
  );
}

interface FormProps extends Pick<Props, "request"> {
  draftName: string;
  /** The label of the choice that is on its way. */
  sending: string | undefined;
  send: (choice: Choice, filledIn: () => Answer) => unknown;
}

function Form({ request, draftName, sending, send }: FormProps) {
  const [entries, change] = useDraft(draftName, untouched);
  const fields = request.kind === "permission" ? [] : request.answerSpec.fields;
  const filled = fields.map((field, place) => ({ field, place, entry: entries[place] ?? firstEntry(field) }));

  const { buttons, held, isHeld } = useHold();

  const press = (choice: Choice, { detail, currentTarget: { form } }: MouseEvent<HTMLButtonElement>) => {
    // The second click of a double click was aimed at whatever was here before, however late it comes.
    if (isHeld() || detail > 1 || choice.label === sending) return;
    send(choice, () => {
      if (!form?.reportValidity()) throw new Error("A field is missing, or does not fit.");
      const values = filled.map(({ field, entry }) => [field.name, valueOf(field, entry)]);
      return Object.fromEntries(values.filter(([, value]) => value !== undefined)) as Answer;
    });
  };
  return (
    <form className="stack" noValidate onSubmit={(event) => event.preventDefault()}>
      {filled.map(({ field, place, entry }) => (
        <AnswerControl key={place} field={field} entry={entry} onChange={(next) => change((old) => ({ ...old, [place]: next }))} />
      ))}
      <div ref={buttons} className="row choices">
        {choicesFor(request).map((choice) => (
          <button
            key={choice.label}
            type={choice.onEnter ? "submit" : "button"}
            className={choice.look}
            aria-disabled={held || choice.label === sending}
            onClick={(event) => press(choice, event)}
          >
            {choice.label}
          </button>
        ))}
      </div>
    </form>
  );
}

function Ended({ request, end }: { request: InteractionRequest; end: InteractionEnd }) {
  const { verdict, good } = verdictOf(request, end);
  return (
    <>
      <div className="row">
        <span className="muted grow">{request.title}</span>
        <Badge status={verdict} tone={good ? "good" : ""} />
      </div>
      {request.body && request.kind !== "permission" && (
        <Fold summary={<span className="muted">The {request.kind}</span>}>
          <Markdown text={request.body} />
        </Fold>
      )}
      <Facts facts={answersIn(request, end)} />
    </>
  );
}
