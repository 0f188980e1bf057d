import type { Environment, Turn } from "@agentmesh/client";

/** Returns a key that no other call has. Unlike randomUUID, it also works on a page without HTTPS. */
export function newKey(bytes = 16): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(bytes)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export const shortId = (id: string) => id.replace(/^([a-z]+[_-]).{6,}(.{6})$/, "$1…$2");
export const nameOf = ({ name, idempotencyKey, id }: Environment) => name || idempotencyKey || shortId(id);
export const words = (code: string) => code.replaceAll("_", " ");
export const counted = (count: number, thing: string) => `${count.toLocaleString()} ${thing}${count === 1 ? "" : "s"}`;
export const compact = (count: number) => count.toLocaleString(undefined, { notation: "compact", maximumFractionDigits: 1 });

export function promptOf({ prompt = "", parts }: Pick<Turn, "prompt" | "parts">): string {
  return prompt || (parts ?? []).flatMap((part) => part.text ?? []).join("\n");
}

/** Returns the beginning of a text, for a place that has room for one line. */
export const gist = (text: string) => text.trimStart().slice(0, 200).split("\n")[0] ?? "";

/** Spells out the characters that would hide or reorder others, for text that must be read exactly as it will run. */
export function revealed(text: string): string {
  return text.replace(/(?![\t\n]|\r\n)[\p{Cc}\p{Cf}]/gu, (hidden) => `\\u{${hidden.codePointAt(0)?.toString(16)}}`);
}

export function dollars(cost: number): string {
  const digits = cost > 0 && cost < 0.1 ? { maximumSignificantDigits: 2 } : {};
  return cost.toLocaleString("en-US", { style: "currency", currency: "USD", ...digits });
}

export function size(bytes: number): string {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(bytes, 1)) / 3));
  return `${(bytes / 1000 ** power).toLocaleString(undefined, { maximumFractionDigits: 1 })} ${["B", "kB", "MB", "GB"][power]}`;
}

export const minuteMs = 60_000;
export const hourMs = 60 * minuteMs;
export const dayMs = 24 * hourMs;

const units = [
  ["day", dayMs],
  ["hour", hourMs],
  ["minute", minuteMs],
  ["second", 1_000],
] as const;
const unitFor = (ms: number) => units.find(([, length]) => Math.abs(ms) >= length) ?? units[3];

export function duration(ms: number): string {
  const [unit, length] = unitFor(ms);
  return (ms / length).toLocaleString(undefined, { style: "unit", unit, maximumFractionDigits: 1 });
}

/** Says how far off a moment is, as in "5 minutes ago". */
export function relative(ms: number): string {
  if (Math.abs(ms) < minuteMs) return ms > 10_000 ? "in under a minute" : "just now";
  const [unit, length] = unitFor(ms);
  return new Intl.RelativeTimeFormat().format(Math.round(ms / length), unit);
}

/** Turns an error into a sentence. */
export function explain(error: unknown): string {
  const text = (error instanceof Error ? error.message : String(error)).trim();
  // A message that begins with a member's name keeps that as it is spelled.
  const sentence = /^[a-z]+ /.test(text) ? text.charAt(0).toUpperCase() + text.slice(1) : text;
  return /\w$/.test(sentence) && !sentence.includes("\n") ? `${sentence}.` : sentence;
}
