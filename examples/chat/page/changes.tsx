// What one turn has changed.
import type { FileDiff } from "@agentmesh/client";
import { useQuery } from "@tanstack/react-query";
import { memo, useState } from "react";
import { wordsOf, type Message } from "./message.ts";
import type { Project } from "./project.ts";

const filesOpenAtFirst = 8;
const linesAtOnce = 500;

export function Changes({ project, messages, runId = "" }: { project: Project; messages: Message[]; runId: string | undefined }) {
  const question = messages[messages.findIndex(({ id }) => id === runId) - 1];
  const { data, error, refetch } = useQuery({ queryKey: ["diff", runId], queryFn: () => project.diff(runId), enabled: Boolean(question) });
  if (!question) return <p className="hint">What the agent changes will show here.</p>;
  return (
    <>
      <h2>{wordsOf(question).text}</h2>
      {error && (
        <p className="failure" role="alert">
          {error.message} <button onClick={() => void refetch()}>Try again</button>
        </p>
      )}
      {!data && !error && <p className="hint">Comparing…</p>}
      {data?.files.length === 0 && <p className="hint">No file has changed.</p>}
      {data?.truncated && <p className="hint">There are more changes than can be shown.</p>}
      {data?.files.map((file, i) => (
        <File key={`${runId}/${file.path}`} file={file} opensAtFirst={i < filesOpenAtFirst} />
      ))}
    </>
  );
}

const kinds: Record<string, string> = { "+": "added", "-": "deleted", "@": "hunk" };

const File = memo(function File({ file: { path, change, patch = "", binary }, opensAtFirst }: { file: FileDiff; opensAtFirst: boolean }) {
  const [open, setOpen] = useState(opensAtFirst);
  const [shown, setShown] = useState(linesAtOnce);
  const firstHunk = patch.indexOf("\n@@");
  const lines = firstHunk < 0 ? [] : patch.slice(firstHunk + 1, -1).split("\n");
  const count = (sign: string) => lines.filter((line) => line.startsWith(sign)).length;
  return (
    <details className="file" open={open} onToggle={(event) => setOpen(event.currentTarget.open)}>
      <summary>
        <b>{path}</b>{" "}
        <span className="hint">
          {change}
          {lines.length > 0 && `, +${count("+")} −${count("-")}`}
        </span>
      </summary>
      {lines.length === 0 && <p className="hint">{binary ? "This file is not text." : "There are no lines to show."}</p>}
      {open && lines.length > 0 && (
        <pre>
          {lines.slice(0, shown).map((line, i) => (
            <span key={i} className={kinds[line.charAt(0)]}>
              {line}
            </span>
          ))}
        </pre>
      )}
      {lines.length > shown && <button onClick={() => setShown(shown + linesAtOnce)}>Show more lines</button>}
    </details>
  );
});
