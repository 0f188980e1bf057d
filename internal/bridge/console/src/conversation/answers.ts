// What the answers to each kind of request are, and how they read afterwards.
import type { Answer, AnswerField, InteractionEnd, InteractionRequest } from "@agentmesh/client";

/** One way to answer a request. */
export interface Choice {
  label: string;
  look?: "primary" | "danger" | undefined;
  /** Makes the answer from the form's values, or throws what the user must change first. A choice without it declines. */
  answer?: (filledIn: Answer) => Answer;
  /** Enter in a field of the form makes this choice. */
  onEnter?: boolean;
}

/** The names of a plan's fields. */
const [modeField, feedbackField] = ["mode", "feedback"];

const grantLabels: Record<string, string> = { allow_once: "allowed once", allow_session: "allowed for the session", deny: "denied" };

export function choicesFor({ kind, answerSpec: { fields } }: InteractionRequest): Choice[] {
  if (kind === "permission") {
    return (fields[0]?.options ?? []).map(({ value, label }, position) => {
      const look = position === 0 ? "primary" : undefined;
      return { label, look: value === "deny" ? "danger" : look, answer: () => ({ grant: [value] }) };
    });
  }
  if (kind !== "plan")
    return [
      { label: "Answer", look: "primary", answer: (filledIn) => filledIn, onEnter: true },
      { label: "Decline", look: "danger" },
    ];

  // An answer with feedback sends the plan back, so each button makes sure that it does what it says.
  const checked = (wantsFeedback: boolean, otherwise: string) => (filledIn: Answer) => {
    if (feedbackField in filledIn !== wantsFeedback) throw new Error(otherwise);
    return filledIn;
  };
  const revise = { label: "Ask for changes", answer: checked(true, "Write the changes that you want first.") };
  return [
    { label: "Approve", look: "primary", answer: checked(false, "You have written changes. Ask for them, or clear them.") },
    ...(fields.some(({ name }) => name === feedbackField) ? [revise] : []),
    { label: "Reject", look: "danger" },
  ];
}

export function verdictOf({ kind }: InteractionRequest, { response, reason = "" }: InteractionEnd): { verdict: string; good: boolean } {
  if (response?.outcome !== "accepted") return { verdict: response?.outcome ?? reason, good: false };
  if (kind === "permission") {
    const [grant = ""] = (response.data?.grant ?? []) as string[];
    return { verdict: grantLabels[grant] ?? grant, good: grant.startsWith("allow") };
  }
  if (kind !== "plan") return { verdict: "answered", good: true };
  const sentBack = String(response.data?.[feedbackField] ?? "").trim() !== "";
  return { verdict: sentBack ? "sent back" : "approved", good: !sentBack };
}

/** Returns what was filled in, by the fields' labels. */
export function answersIn(request: InteractionRequest, end: InteractionEnd): Record<string, string> {
  const data = request.kind === "permission" ? {} : (end.response?.data ?? {});
  const counts = ({ name }: AnswerField) => Object.hasOwn(data, name) && (verdictOf(request, end).good || name !== modeField);
  return Object.fromEntries(request.answerSpec.fields.filter(counts).map((field) => [field.label, describe(field, data[field.name])]));
}

function describe({ options = [] }: AnswerField, value: unknown): string {
  if (typeof value === "boolean") return value ? "Yes" : "No";
  if (!Array.isArray(value)) return String(value);
  return value.map((chosen) => options.find((option) => option.value === chosen)?.label ?? String(chosen)).join(", ");
}
