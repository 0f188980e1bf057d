import type { ToolPart } from "@agentmesh/client";
import { languageOf } from "../text/highlight.ts";
import { CodeBlock } from "../text/markdown.tsx";
import { WholeOutput } from "../text/output.tsx";
import { Fold } from "../ui/fold.tsx";
import { gist, revealed } from "../ui/format.ts";
import { Badge } from "../ui/parts.tsx";

export function Tool({ part: { tool, state }, ended }: { part: ToolPart; ended: boolean }) {
  const describes = (value: unknown): value is string => typeof value === "string" && value !== "" && value !== tool;
  const about = [state.title, ...Object.values(state.input ?? {})].find(describes) ?? "";
  const unfinished = ended && (state.status === "pending" || state.status === "running");
  const output = [state.output, state.error !== state.output && state.error].filter(Boolean).join("\n");
  const summary = (
    <>
      <b className="clip">{tool}</b>
      <code className="muted grow clip">{gist(about)}</code>
      <Badge status={unfinished ? "unfinished" : state.status} />
    </>
  );
  return (
    <Fold className="tool" summary={summary}>
      <ToolInput input={state.input ?? {}} />
      {output && <WholeOutput text={output} filename="output.txt" />}
    </Fold>
  );
}

/** Shows every member of a tool's input, since whoever approves the call must see all of it. Text is shown without JSON's escapes. */
export function ToolInput({ input }: { input: Record<string, unknown> }) {
  const path = Object.entries(input).find(([name]) => /path$/i.test(name))?.[1];
  const languageFor = (name: string, value: unknown) => {
    if (typeof value !== "string") return "json";
    if (/path$/i.test(name)) return "";
    return { command: "bash", diff: "diff" }[name] ?? (typeof path === "string" ? languageOf(path) : "");
  };
  return Object.entries(input).map(([name, value]) => (
    <div key={name}>
      <small className="muted">{name}</small>
      <CodeBlock
        code={revealed(typeof value === "string" ? value : JSON.stringify(value, null, 2))}
        language={String(languageFor(name, value))}
      />
    </div>
  ));
}
