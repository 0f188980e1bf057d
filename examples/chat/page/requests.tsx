// What the agent waits for: leave to run a tool, the answer to a question, or the review of a plan.
import type { AnswerField, ChatData, MeshChatTransport } from "@agentmesh/client";
import { useState, type MouseEvent, type SubmitEvent } from "react";
import { Markdown } from "./text.tsx";

export function Approval({ id, transport }: { id: string; transport: MeshChatTransport }) {
  const [failure, setFailure] = useState("");
  const answer = (allowed: boolean) => (click: MouseEvent) => {
    // Ignore the second click of a double click. It could land on the next request, which appears in the same place.
    if (click.detail <= 1) transport.approve(id, allowed).catch((error: Error) => setFailure(error.message));
  };
  return (
    <div className="choices">
      <button className="primary" onClick={answer(true)}>
        Allow
      </button>
      <button onClick={answer(false)}>Deny</button>
      {failure && (
        <p className="failure" role="alert">
          {failure}
        </p>
      )}
    </div>
  );
}

export function Interaction({ interaction, transport }: { interaction: ChatData["interaction"]; transport: MeshChatTransport }) {
  const { id, request, state, response } = interaction;
  const { fields } = request.answerSpec;
  const given = Object.entries(response?.data ?? {}).map(([name, value]) => `${name}: ${String(value)}`);
  const [failure, setFailure] = useState("");
  const [hasFeedback, setHasFeedback] = useState(false);
  const report = (error: Error) => setFailure(error.message);
  const valuesOf = (form: HTMLFormElement) => Object.fromEntries(fields.flatMap((field) => valueOf(field, new FormData(form))));
  const submit = (event: SubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    transport.answer(id, valuesOf(event.currentTarget)).catch(report);
  };
  const [accept, decline] = request.kind === "plan" ? [hasFeedback ? "Ask for changes" : "Approve", "Reject"] : ["Answer", "Skip"];
  return (
    <form className="request" onSubmit={submit} onChange={(event) => setHasFeedback("feedback" in valuesOf(event.currentTarget))}>
      <b>{request.title}</b>
      {request.body && <Markdown text={request.body} />}
      {state === "open" ? (
        <>
          {fields.map((field) => (
            <Field key={field.name} field={field} />
          ))}
          <div className="choices">
            <button className="primary">{accept}</button>
            <button type="button" onClick={() => void transport.decline(id).catch(report)}>
              {decline}
            </button>
          </div>
          {failure && (
            <p className="failure" role="alert">
              {failure}
            </p>
          )}
        </>
      ) : (
        <i>{given.join(", ") || (response?.outcome ?? state)}</i>
      )}
    </form>
  );
}

function Field({ field }: { field: AnswerField }) {
  const { type, name, label, required, options = [], multi, allowCustom } = field;
  const initial = [field.default].flat();
  return (
    <fieldset>
      <legend>{label}</legend>
      {options.map(({ value, label, description }) => (
        <label key={value} title={description}>
          <input type={multi ? "checkbox" : "radio"} name={name} value={value} defaultChecked={initial.includes(value)} /> {label}
        </label>
      ))}
      {type === "boolean" && <input type="checkbox" name={name} aria-label={label} defaultChecked={field.default === true} />}
      {(type === "text" || type === "number") && (
        <input type={type} step="any" name={name} aria-label={label} required={required} defaultValue={initial.join("")} />
      )}
      {allowCustom && <input name={name} aria-label={`${label}: other`} placeholder="Other" />}
    </fieldset>
  );
}

/** Returns a field's name with its value in the field's own type, or nothing if it is left empty. */
function valueOf({ type, name, multi }: AnswerField, form: FormData): [string, string | number | boolean | string[]][] {
  if (type === "boolean") return [[name, form.has(name)]];
  const given = form
    .getAll(name)
    .map(String)
    .filter((text) => text.trim());
  const last = given.at(-1);
  if (last === undefined) return [];
  if (type === "select") return [[name, multi ? given : [last]]];
  return [[name, type === "number" ? Number(last) : last]];
}
