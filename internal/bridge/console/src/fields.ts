import type { AnswerField, AnswerOption } from "@agentmesh/client";
import { h, newKey } from "./dom.ts";

export type Value = string | number | boolean | string[];

/** The controls for one field of a request. The mesh checks the rules that they leave out. */
export interface Control {
  element: HTMLElement;
  /** Returns the value, or undefined for a field that is left blank. */
  read(): Value | undefined;
}

export function controlFor(field: AnswerField): Control {
  switch (field.type) {
    case "select":
      return selectControl(field);
    case "boolean":
      return booleanControl(field);
    case "number":
      return numberControl(field);
    default:
      return textControl(field);
  }
}

function caption({ label, required }: AnswerField, ...hints: (string | false | undefined)[]): HTMLElement {
  const said = [required && "required", ...hints].filter(Boolean).join(", ");
  return h("span", "caption", label, said && h("span", "muted", ` (${said})`));
}

const bounds = (min: number | undefined, max: number | undefined, unit = "") =>
  [min !== undefined && `at least ${min}${unit}`, max !== undefined && `at most ${max}${unit}`].filter(Boolean).join(", ");

function textControl(field: AnswerField): Control {
  const input = field.multiline ? h("textarea", { rows: "3" }) : h("input", { autocomplete: "off" });
  input.required = field.required ?? false;
  input.placeholder = field.placeholder ?? "";
  input.value = typeof field.default === "string" ? field.default : "";
  const label = caption(field, field.format, bounds(field.minLength, field.maxLength, " characters"));
  return { element: h("label", {}, label, input), read: () => (input.value.trim() === "" ? undefined : input.value) };
}

function numberControl(field: AnswerField): Control {
  // It has no min, since the browser would count its steps from there.
  const input = h("input", { type: "number", step: field.integer ? "1" : "any" });
  input.required = field.required ?? false;
  input.value = typeof field.default === "number" ? String(field.default) : "";
  const label = caption(field, field.integer && "a whole number", bounds(field.min, field.max));
  return { element: h("label", {}, label, input), read: () => (input.value === "" ? undefined : input.valueAsNumber) };
}

function booleanControl(field: AnswerField): Control {
  const options = [{ value: "true", label: "Yes" }, { value: "false", label: "No" }];
  const { element, read } = selectControl({ ...field, options, default: field.default === undefined ? undefined : [String(field.default)] });
  return { element, read: () => read()?.includes("true") };
}

function selectControl(field: AnswerField): { element: HTMLElement; read: () => string[] | undefined } {
  const name = newKey();
  const chosen: unknown[] = Array.isArray(field.default) ? field.default : [];
  const row = ({ label, description }: Omit<AnswerOption, "value">, checked: boolean) => {
    const input = h("input", { type: field.multi ? "checkbox" : "radio", name });
    input.checked = checked;
    input.required = Boolean(field.required && !field.multi && !field.allowCustom);
    return { input, element: h("label", "option", input, h("span", {}, label, description && h("span", "muted", ` ${description}`))) };
  };
  const rows = (field.options ?? []).map((option) => ({ value: option.value, ...row(option, chosen.includes(option.value)) }));
  // A radio button cannot be cleared.
  const none = !field.multi && !field.required && chosen.length === 0 && row({ label: "No answer" }, true).element;
  const custom = field.allowCustom && h("input", { "aria-label": "Your own answer", placeholder: "Your own answer" });
  const legend = h("legend", {}, caption(field, bounds(field.minItems, field.maxItems)));
  return {
    element: h("fieldset", {}, legend, ...rows.map(({ element }) => element), none, custom),
    read() {
      const values = rows.filter(({ input }) => input.checked).map(({ value }) => value);
      const own = custom ? custom.value.trim() : "";
      if (own) return field.multi ? [...values, own] : [own];
      return values.length > 0 ? values : undefined;
    },
  };
}
