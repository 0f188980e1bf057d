// An agent's request for permission, question or plan, while it is open and once it has ended.
import { MeshError, type Answer, type InteractionEnd, type InteractionRequest } from "@agentmesh/client";
import { useEffect, useRef, useState, type MouseEvent } from "react";
import { useAction } from "../mesh/action.ts";
import { useAccess } from "../mesh/context.ts";
import { changeDraft, useDraft } from "../storage.ts";
import { CodeBlock, Markdown } from "../text/markdown.tsx";
import { Fold } from "../ui/fold.tsx";
import { duration } from "../ui/format.ts";
import { Badge, Facts, Problem } from "../ui/parts.tsx";
import { answersIn, choicesFor, verdictOf, type Choice } from "./answers.ts";
import { AnswerControl, firstEntry, valueOf, type Entry } from "./fields.tsx";
import { ToolInput } from "./tool.tsx";

/** How long presses are ignored after the buttons appear or move. It is longer than a double click. */
const holdMs = 600;

const untouched: Record<string, Entry> = {};

interface Props {
  request: InteractionRequest;
  end: InteractionEnd | undefined;
  /** It changes when another request of the turn comes or goes, which moves this one's buttons. */
  layout: string;
}

export function Request({ request, end, layout }: Props) {
  const {
    id,
    kind,
    title,
    body,
    subject,
    timeoutMs,
    binding: { runId },
  } = request;
  const { control } = useAccess();
  const action = useAction("The earlier answer");
  const [tried, setTried] = useState<{ choice: Choice; answer: Answer | undefined }>();
  const self = useRef<HTMLDivElement>(null);
  const draftName = `answer.${runId}.${id}`;
  useEffect(() => {
    if (end) changeDraft(draftName, untouched, () => untouched);
  }, [end, draftName]);

  const send = (choice: Choice, filledIn: () => Answer) =>
    action.run(async (mesh, options) => {
      const answer = choice.answer?.(filledIn());
      setTried({ choice, answer });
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
          <b>{title}</b>
          {kind === "permission" ? <Call input={subject?.input ?? {}} preview={body} /> : body && <Markdown text={body} />}
          {control ? (
            <Form
              request={request}
              draftName={draftName}
              layout={layout}
              sending={action.busy ? tried?.choice.label : undefined}
              send={send}
            />
          ) : (
            <p className="muted">It waits for an answer, which this link cannot give.</p>
          )}
          {timeoutMs && <small className="muted">It counts as declined after {duration(timeoutMs)} without an answer.</small>}
        </>
      )}
      {lost && end ? (
        <Problem error={`Your answer, "${tried.choice.label}", came too late and was not used.`} />
      ) : (
        !end && <Problem error={action.error} />
      )}
    </div>
  );
}

/** Shows what is to be allowed, letter for letter. The preview of an edit says all that its input does. */
function Call({ input, preview }: { input: Record<string, unknown>; preview: string | undefined }) {
  const isEdit = /^[+-]/m.test(preview ?? "") && !("command" in input);
  return (
    <>
      {preview && <CodeBlock code={preview} language={isEdit ? "diff" : ""} />}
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

interface FormProps extends Pick<Props, "request" | "layout"> {
  draftName: string;
  /** The label of the choice that is on its way. */
  sending: string | undefined;
  send: (choice: Choice, filledIn: () => Answer) => unknown;
}

function Form({ request, draftName, layout, sending, send }: FormProps) {
  const [entries, change] = useDraft(draftName, untouched);
  const fields = request.kind === "permission" ? [] : request.answerSpec.fields;
  const filled = fields.map((field, place) => ({ field, place, entry: entries[place] ?? firstEntry(field) }));

  // Buttons that have just appeared or moved may come under a press that was meant for something else.
  const [steadyLayout, setSteadyLayout] = useState<string>();
  useEffect(() => {
    const timer = setTimeout(() => setSteadyLayout(layout), holdMs);
    return () => clearTimeout(timer);
  }, [layout]);
  const held = (choice: Choice) => steadyLayout !== layout || choice.label === sending;

  const press = (choice: Choice, { detail, currentTarget: { form } }: MouseEvent<HTMLButtonElement>) => {
    // The second click of a double click was aimed at whatever was here before, however late it comes.
    if (held(choice) || detail > 1) return;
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
      <div className="row">
        {choicesFor(request).map((choice) => (
          <button
            key={choice.label}
            type={choice.onEnter ? "submit" : "button"}
            className={choice.look}
            aria-disabled={held(choice)}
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
