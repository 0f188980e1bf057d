import type { FileDiff } from "@agentmesh/client";
import { ChevronRight } from "lucide-react";
import { useMemo, useState } from "react";
import { VList } from "virtua";
import { counted } from "../ui/format.ts";
import { Badge } from "../ui/parts.tsx";
import { languageOf } from "./highlight.ts";
import { readPatch, type Line, type Patch } from "./patch.ts";
import { Code } from "./sanitised.tsx";

/** A file with a longer patch begins folded. It is seldom one that anybody has written. */
const foldedLines = 500;
const maxLineLength = 2_000;

const signs: Partial<Record<Line["kind"], string>> = { added: "+", removed: "−" };

export function DiffTotals({ files }: { files: FileDiff[] }) {
  const patches = useMemo(() => files.map(readPatch), [files]);
  const sum = (member: "added" | "removed") => patches.reduce((total, patch) => total + patch[member], 0);
  return (
    <>
      {counted(files.length, "file")} <Counts added={sum("added")} removed={sum("removed")} />
    </>
  );
}

function Counts({ added, removed }: Pick<Patch, "added" | "removed">) {
  return (
    <span className="counts">
      <span className="good">+{added}</span> <span className="bad">−{removed}</span>
    </span>
  );
}

/** Shows the files' changes as one list, of which only the visible lines are drawn. */
export function Diff({ files }: { files: FileDiff[] }) {
  const patches = useMemo(() => files.map(readPatch), [files]);
  const [chosen, setChosen] = useState<ReadonlyMap<string, boolean>>(new Map());
  const rows = useMemo(
    () =>
      patches.flatMap((patch) => {
        const open = chosen.get(patch.path) ?? patch.lines.length <= foldedLines;
        return [undefined, ...(open ? patch.lines : [])].map((line) => ({ patch, open, line }));
      }),
    [patches, chosen],
  );

  return (
    <VList className="diff" data={rows} tabIndex={0} role="group" aria-label="Changed lines">
      {({ patch, open, line }) =>
        line ? (
          <DiffLine line={line} language={languageOf(patch.path)} />
        ) : (
          <button className="file" aria-expanded={open} onClick={() => setChosen(new Map(chosen).set(patch.path, !open))}>
            <ChevronRight className="chevron" />
            <bdi className="grow">{patch.path}</bdi>
            {patch.change !== "modified" && <Badge status={patch.change} />}
            <Counts {...patch} />
          </button>
        )
      }
    </VList>
  );
}

function DiffLine({ line: { kind, text, before, after }, language }: { line: Line; language: string }) {
  const rest = text.length - maxLineLength;
  return (
    <div className={`line ${kind}`}>
      <span className="number">{before}</span>
      <span className="number">{after}</span>
      <span className="sign">{signs[kind]}</span>
      <span>
        <Code code={text.slice(0, maxLineLength)} language={before || after ? language : ""} />
        {rest > 0 && <span className="muted"> … and {counted(rest, "more character")}</span>}
      </span>
    </div>
  );
}
