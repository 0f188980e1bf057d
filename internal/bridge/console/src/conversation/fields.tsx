// The controls for the fields of a question or a plan. The mesh checks the rules that they leave out.
import type { Answer, AnswerField } from "@agentmesh/client";
import { useId } from "react";
import { Field } from "../ui/form.tsx";

/** What a field's controls hold: the typed text, and the chosen options. */
export interface Entry {
  text: string;
  chosen: string[];
}

const yesOrNo = [
  { value: "true", label: "Yes" },
  { value: "false", label: "No" },
];
const isChoice = ({ type }: AnswerField) => type === "select" || type === "boolean";

export function firstEntry(field: AnswerField): Entry {
  const values = [field.default ?? []].flat().map(String);
  return isChoice(field) ? { text: "", chosen: values } : { text: values.join(), chosen: [] };
}

/** Returns a field's part of the answer, or undefined if it is blank. */
export function valueOf(field: AnswerField, { text, chosen }: Entry): Answer[string] | undefined {
  const own = text.trim();
  if (field.type === "boolean") return chosen.length > 0 ? chosen.includes("true") : undefined;
  if (field.type === "number") return own ? Number(own) : undefined;
  if (field.type !== "select") return own ? text : undefined;
  if (own) return field.multi ? [...chosen, own] : [own];
  return chosen.length > 0 ? chosen : undefined;
}

function rulesOf(field: AnswerField): string {
  const [min, max] = [field.min ?? field.minLength ?? field.minItems, field.max ?? field.maxLength ?? field.maxItems];
  const unit = field.type === "text" ? " characters" : "";
  return [
    field.required && "required",
    field.format,
    field.integer && "a whole number",
    min !== undefined && `at least ${min}${unit}`,
    max !== undefined && `at most ${max}${unit}`,
  ]
    .filter(Boolean)
    .join(", ");
}

interface Props {
  field: AnswerField;
  entry: Entry;
  onChange: (entry: Entry) => void;
}

export function AnswerControl({ field, entry, onChange }: Props) {
  if (isChoice(field)) return <Choice field={field} entry={entry} onChange={onChange} />;
  const box = {
    value: entry.text,
    required: field.required,
    placeholder: field.placeholder,
    autoComplete: "off",
    onChange: ({ target }: { target: { value: string } }) => onChange({ text: target.value, chosen: [] }),
  };
  // A number has no min, since the browser would count its steps from there.
  const number = field.type === "number" && { type: "number", step: field.integer ? "1" : "any" };
  return (
    <Field label={field.label} hint={rulesOf(field)}>
      {field.multiline ? <textarea rows={2} {...box} /> : <input {...box} {...number} />}
    </Field>
  );
}

function Choice({ field, entry, onChange }: Props) {
  const name = useId();
  const { multi, required, allowCustom } = field;
  const options: NonNullable<AnswerField["options"]> = field.type === "boolean" ? yesOrNo : (field.options ?? []);
  const choose = (value: string, on: boolean) => {
    const others = multi ? entry.chosen.filter((other) => other !== value) : [];
    onChange({ ...entry, chosen: on ? [...others, value] : others });
  };
  return (
    <fieldset>
      <legend>
        {field.label} <small className="muted">{rulesOf(field)}</small>
      </legend>
      {options.map(({ value, label, description }) => (
        <label key={value} className="option">
          <input
            type={multi ? "checkbox" : "radio"}
            name={name}
            required={required && !multi && !allowCustom}
            checked={entry.chosen.includes(value)}
            onChange={({ target }) => choose(value, target.checked)}
          />
          <span>
            {label} <span className="muted">{description}</span>
          </span>
        </label>
      ))}
      {/* A radio button cannot be cleared. */}
      {!multi && !required && field.default === undefined && (
        <label className="option">
          <input type="radio" name={name} checked={entry.chosen.length === 0} onChange={() => choose("", false)} />
          No answer
        </label>
      )}
      {allowCustom && (
        <input
          aria-label="Your own answer"
          placeholder="Your own answer"
          value={entry.text}
          onChange={({ target }) => onChange({ ...entry, text: target.value })}
        />
      )}
    </fieldset>
  );
}
