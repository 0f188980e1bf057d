// How each kind of request is shown while it is open, and once it has ended.
import type { AnswerField, InteractionEnd, InteractionRequest } from "@agentmesh/client";
import { Choices, type Choice, type Data, type Send } from "./approval.ts";
import { h, json, type Child } from "./dom.ts";
import { controlFor } from "./fields.ts";

/** The names of a plan's fields. */
const modeField = "mode";
const feedbackField = "feedback";

const grantLabels: Record<string, string> = { allow_once: "allowed once", allow_session: "allowed for the session", deny: "denied" };

/** A block of an agent's text. It can take the focus, so that the keyboard can scroll it. */
const quoted = (text: string, look = "") => h("pre", { class: look, tabindex: "0" }, text);

/** Returns the content of an open request, and its buttons. */
export function openRequest(request: InteractionRequest, send: Send): { content: Child[]; choices: Choices } {
  const { id, kind, title, body, subject } = request;
  const heading = [h("b", {}, title), subject?.input && quoted(json(subject.input)), body && quoted(body, kind === "plan" ? "long" : "")];
  if (kind === "permission") {
    const choices = new Choices(id, grantChoices(request), send);
    return { content: [...heading, choices.element, choices.report], choices };
  }
  const controls = request.answerSpec.fields.map((field) => ({ name: field.name, ...controlFor(field) }));
  const form = h("form", { class: "stack", novalidate: "" }, ...controls.map(({ element }) => element));
  form.onsubmit = (event) => event.preventDefault();
  const filledIn = (): Data => {
    if (!form.reportValidity()) throw new Error("A field is missing, or does not fit.");
    return Object.fromEntries(controls.map(({ name, read }) => [name, read()]).filter(([, value]) => value !== undefined)) as Data;
  };
  const choices = new Choices(id, kind === "plan" ? planChoices(request, filledIn) : questionChoices(filledIn), send);
  form.append(choices.element, choices.report);
  return { content: [...heading, form], choices };
}

function grantChoices({ answerSpec }: InteractionRequest): Choice[] {
  return (answerSpec.fields[0]?.options ?? []).map(({ value, label }, position) => {
    const look = position === 0 ? "primary" : "";
    return { label, look: value === "deny" ? "danger" : look, data: () => ({ grant: [value] }) };
  });
}

const questionChoices = (filledIn: () => Data): Choice[] => [
  { label: "Answer", look: "primary", data: filledIn, onEnter: true },
  { label: "Decline", look: "danger" },
];

/** An answer with feedback sends the plan back, so each button makes sure that it does what it says. */
function planChoices({ answerSpec }: InteractionRequest, filledIn: () => Data): Choice[] {
  const checked = (wantsFeedback: boolean, otherwise: string) => () => {
    const data = filledIn();
    if (feedbackField in data !== wantsFeedback) throw new Error(otherwise);
    return data;
  };
  const approve = { label: "Approve", look: "primary", data: checked(false, "You have written changes. Ask for them, or clear them.") };
  const revise = { label: "Ask for changes", look: "", data: checked(true, "Write the changes that you want first.") };
  const takesFeedback = answerSpec.fields.some(({ name }) => name === feedbackField);
  return [approve, ...(takesFeedback ? [revise] : []), { label: "Reject", look: "danger" }];
}

/** Returns the content of a request that has ended. */
export function endedRequest(request: InteractionRequest, end: InteractionEnd): Child[] {
  const { verdict, good } = verdictOf(request, end);
  const heading = h("div", "row", h("span", "muted", request.title), h("span", `badge ${good ? "good" : "muted"}`, verdict));
  if (request.kind === "permission") return [heading];
  const data = end.response?.data ?? {};
  const counts = ({ name }: AnswerField) => Object.hasOwn(data, name) && (good || name !== modeField);
  const answers = request.answerSpec.fields.filter(counts).map((field) => {
    return h("div", {}, h("dt", {}, field.label), h("dd", {}, describe(field, data[field.name])));
  });
  return [
    heading,
    request.body && h("details", {}, h("summary", "muted", request.kind === "plan" ? "The plan" : "The question"), quoted(request.body)),
    answers.length > 0 && h("dl", "facts", ...answers),
  ];
}

function verdictOf({ kind }: InteractionRequest, { response, reason = "" }: InteractionEnd): { verdict: string; good: boolean } {
  if (response?.outcome !== "accepted") return { verdict: response?.outcome ?? reason, good: false };
  if (kind === "permission") {
    const [grant = ""] = (response.data?.grant ?? []) as string[];
    return { verdict: grantLabels[grant] ?? grant, good: grant.startsWith("allow") };
  }
  if (kind !== "plan") return { verdict: "answered", good: true };
  const sentBack = String(response.data?.[feedbackField] ?? "").trim() !== "";
  return { verdict: sentBack ? "sent back" : "approved", good: !sentBack };
}

function describe({ options = [] }: AnswerField, value: unknown): string {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (!Array.isArray(value)) return String(value);
  return value.map((chosen) => options.find((option) => option.value === chosen)?.label ?? String(chosen)).join(", ");
}
