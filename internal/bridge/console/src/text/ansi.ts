// Turns what a program wrote for a terminal into styled runs of text.
/* eslint-disable no-control-regex -- Control characters are this file's subject. */
import Anser from "anser";

export interface Run {
  text: string;
  className?: string;
  color?: string;
  background?: string;
}

const styles = /\x1b\[[\d;:]*m/g;
const resets = /^\x1b\[(0*|0+;.*)m$/;
const toLineStart = /\x1b\[[01]?G/g;
/** Titles, links, movements and other commands, which mean nothing without a screen. A command may be cut off at the end. */
const commands =
  /\x1b(\][^\x07\x1b\n]*(\x07|\x1b\\)?|\[(?![\d;:]*m)[0-?]*[ -/]*([@-~]|$)|[ -/]*[0-Z\\^-~]|$)|[\x00-\x07\x0b\x0c\x0e-\x1a]/g;

/** Reports whether text was written for a terminal, and so is not Markdown. */
export const isForTerminal = (text: string) => /\x1b|\r[^\r\n]/.test(text);

/** Returns the sequences that give the styles which are in force at the end of a text. */
export function stylesAtEnd(text: string): string {
  const found = text.match(styles) ?? [];
  return found
    .slice(
      Math.max(
        0,
        found.findLastIndex((style) => resets.test(style)),
      ),
    )
    .slice(-8)
    .join("");
}

/** Leaves what a terminal would show of a line that a program has drawn over, as a progress bar does. */
function redrawn(line: string): string {
  const versions = line.split("\r");
  const last = Math.max(
    0,
    versions.findLastIndex((version) => version.replace(styles, "") !== ""),
  );
  return stylesAtEnd(versions.slice(0, last).join("")) + versions.slice(last).join("");
}

function erased(line: string): string {
  const kept: string[] = [];
  for (const character of line) {
    if (character === "\b") kept.pop();
    else kept.push(character);
  }
  return kept.join("");
}

export function runsOf(output: string): Run[] {
  const lines = output.replace(toLineStart, "\r").replace(commands, "").split("\n");
  const text = lines
    .map((line) => (line.includes("\r") ? redrawn(line) : line))
    .map((line) => (line.includes("\b") ? erased(line) : line))
    .join("\n");
  if (!text.includes("\x1b")) return [{ text }];
  // Some programs part the numbers of a colour with colons.
  const plain = text.replace(styles, (style) => style.replace(/:+/g, ";"));
  return Anser.ansiToJson(plain, { use_classes: true, remove_empty: true }).map((entry) => ({
    text: entry.content,
    className: entry.decorations.map((name) => `ansi-${name}`).join(" "),
    color: colourOf(entry.fg, entry.fg_truecolor),
    background: colourOf(entry.bg, entry.bg_truecolor),
  }));
}

/** The first sixteen colours are the theme's, so that they can be read in light and dark. The others are xterm's. */
function colourOf(name: string | null, rgb: string): string | undefined {
  if (!name) return undefined;
  if (name === "ansi-truecolor") return `rgb(${rgb})`;
  if (!name.startsWith("ansi-palette-")) return `var(--${name.replace("bright-", "")})`;
  const index = Number(name.slice("ansi-palette-".length));
  if (index >= 232)
    return `rgb(${Array(3)
      .fill(8 + 10 * (index - 232))
      .join(", ")})`;
  const levels = [36, 6, 1].map((step) => Math.floor((index - 16) / step) % 6);
  return `rgb(${levels.map((level) => level && 55 + 40 * level).join(", ")})`;
}
