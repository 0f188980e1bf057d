import { stylesAtEnd } from "./ansi.ts";

export interface Span {
  text: string;
  stderr: boolean;
}

/** A piece of a text that is small enough to draw at once. It ends with a line, unless that line is very long. */
export interface Chunk {
  spans: Span[];
  /** The escape sequences that give the styles in which it begins. */
  styles: string;
}

const chunkLines = 100;
const chunkLength = 8_000;
const chunkSpans = 200;
/** A log can hold 1 GiB, which a tab cannot. */
const defaultMaxLength = 128 << 20;

/** Text that grows at its end. A chunk that changes is replaced, so those that have not changed need not be drawn again. */
export class LongText {
  readonly chunks: Chunk[] = [];
  /** The characters that it has been given. */
  length = 0;
  /** The characters that it has let go from its beginning. */
  dropped = 0;
  readonly #maxLength: number;
  /** What the last chunk holds, or undefined if that is full. */
  #open: { lines: number; length: number } | undefined;

  constructor(text = "", maxLength = defaultMaxLength) {
    this.#maxLength = maxLength;
    this.append(text);
  }

  append(text: string, stderr = false): void {
    this.length += text.length;
    for (let at = 0; at < text.length;) at = this.#fill(text, at, stderr);
    while (this.length - this.dropped > this.#maxLength) this.dropped += textIn(this.chunks.shift()).length;
  }

  toString(): string {
    return this.chunks.map(textIn).join("");
  }

  /** Adds as much of a text as fits in one chunk, and returns where the rest begins. */
  #fill(text: string, from: number, stderr: boolean): number {
    const open = (this.#open ??= this.#begin());
    const window = text.slice(from, from + chunkLength - open.length);
    let end = 0;
    for (let next; open.lines < chunkLines && (next = window.indexOf("\n", end) + 1) > 0; open.lines++) end = next;
    // A chunk that is half full ends with its last line, so that the next line is seldom cut.
    const endsWithLine = open.lines === chunkLines || (end > 0 && open.length + end >= chunkLength / 2);
    const isFull = open.length + window.length === chunkLength;
    if (!endsWithLine) end = isFull ? cutOf(window) : window.length;

    const { spans, styles } = this.chunks.pop() as Chunk;
    const last = spans.at(-1);
    const added = text.slice(from, from + end);
    const grown = last?.stderr === stderr ? spans.with(-1, { text: last.text + added, stderr }) : [...spans, { text: added, stderr }];
    this.chunks.push({ spans: grown, styles });
    open.length += end;
    if (endsWithLine || isFull || grown.length >= chunkSpans) this.#open = undefined;
    return from + end;
  }

  #begin(): { lines: number; length: number } {
    const last = this.chunks.at(-1);
    this.chunks.push({ spans: [], styles: last ? stylesAtEnd(last.styles + textIn(last)) : "" });
    return { lines: 0, length: 0 };
  }
}

/** Returns where to cut a line that is too long: after a progress bar's last return, and never in a character or an escape. */
function cutOf(text: string): number {
  const lineEnd = Math.max(text.lastIndexOf("\r"), text.lastIndexOf("\n")) + 1;
  if (lineEnd > 0) return lineEnd;
  const escape = text.lastIndexOf("\x1b");
  if (escape >= 0 && text.length - escape < 32) return escape;
  return /[\ud800-\udbff]$/.test(text) ? text.length - 1 : text.length;
}

/** Reports whether a chunk's last line ends with a return, and the next chunk draws over it. */
export function isOverdrawn(chunk: Chunk, next: Chunk | undefined): boolean {
  return Boolean(chunk.spans.at(-1)?.text.endsWith("\r") && /^[^\n]/.test(next?.spans[0]?.text ?? ""));
}

export const textIn = (chunk: Chunk | undefined) => chunk?.spans.map((span) => span.text).join("") ?? "";
