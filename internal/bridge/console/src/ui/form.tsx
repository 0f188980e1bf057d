import { cloneElement, useId, type ReactElement, type ReactNode } from "react";

interface FieldProps {
  label: string;
  hint?: ReactNode;
  children: ReactElement<{ id?: string; "aria-describedby"?: string }>;
}

export function Field({ label, hint, children }: FieldProps) {
  const id = useId();
  return (
    <div className="field">
      <label htmlFor={id}>{label}</label>
      {cloneElement(children, { id, ...(hint ? { "aria-describedby": `${id}-hint` } : {}) })}
      {hint && (
        <small id={`${id}-hint`} className="muted">
          {hint}
        </small>
      )}
    </div>
  );
}

/** The options of a select, from their values to their labels. A list stands for labels that are their own values. */
export function Options({ of }: { of: Record<string, string> | string[] }) {
  const entries = Array.isArray(of) ? of.map((value) => [value, value]) : Object.entries(of);
  return entries.map(([value, label]) => (
    <option key={value} value={value}>
      {label}
    </option>
  ));
}

/** For a box that takes a name, a path or a command, which a phone must leave as it is typed. */
export const verbatim = { autoComplete: "off", autoCapitalize: "off", autoCorrect: "off", spellCheck: false } as const;

/** Returns a field's text without the space around it, or undefined if that leaves nothing. */
export function textOf(form: FormData, name: string): string | undefined {
  return String(form.get(name) ?? "").trim() || undefined;
}

/** Returns the name in a form for something new. It refuses one that is taken, because a put would replace what has it. */
export function freeName(form: FormData, existing: { name: string }[]): string {
  const name = textOf(form, "name") ?? "";
  if (existing.some((other) => other.name === name)) throw new Error("That name is taken. Choose another, or change the one in the list.");
  return name;
}

export function numberOf(form: FormData, name: string): number | undefined {
  const text = textOf(form, name);
  return text === undefined ? undefined : Number(text);
}

/** Returns an object, or undefined if all its members are. JSON leaves out what is undefined. */
export function unlessEmpty<Value extends object>(value: Value): Value | undefined {
  return Object.values(value).some((member) => member !== undefined) ? value : undefined;
}
