import type { FileDiff } from "@agentmesh/client";
import { parsePatch } from "diff";

export interface Line {
  kind: "hunk" | "added" | "removed" | "same" | "note";
  text: string;
  /** Its numbers in the old file and in the new one. */
  before?: number;
  after?: number;
}

export interface Patch extends FileDiff {
  lines: Line[];
  added: number;
  removed: number;
}

export function readPatch(file: FileDiff): Patch {
  const lines = linesOf(file);
  const count = (kind: Line["kind"]) => lines.filter((line) => line.kind === kind).length;
  return { ...file, lines, added: count("added"), removed: count("removed") };
}

function linesOf({ patch, binary }: FileDiff): Line[] {
  if (!patch) return [{ kind: "note", text: binary ? "A binary file" : "The change is too large to show." }];
  const lines: Line[] = [];
  for (const hunk of parsePatch(patch).flatMap(({ hunks }) => hunks)) {
    let [before, after] = [hunk.oldStart, hunk.newStart];
    if (lines.length > 0 || before > 1) lines.push({ kind: "hunk", text: "⋯" });
    for (const line of hunk.lines) {
      const text = line.slice(1);
      if (line.startsWith("+")) lines.push({ kind: "added", text, after: after++ });
      else if (line.startsWith("-")) lines.push({ kind: "removed", text, before: before++ });
      else if (line.startsWith("\\")) lines.push({ kind: "note", text: text.trim() });
      else lines.push({ kind: "same", text, before: before++, after: after++ });
    }
  }
  const [, mode] = /^new mode (\d+)$/m.exec(patch) ?? [];
  if (mode) lines.unshift({ kind: "note", text: `The mode is now ${mode}.` });
  return lines.length > 0 ? lines : [{ kind: "note", text: "An empty file" }];
}
