import type { DiffReply } from "@agentmesh/client";
import { Download } from "lucide-react";
import { runIdOf } from "../conversation/history.ts";
import { useCall } from "../mesh/queries.ts";
import { replaceQuery, useRoute } from "../route.ts";
import { Diff, DiffTotals } from "../text/diff.tsx";
import { gist, promptOf, shortId } from "../ui/format.ts";
import { Empty, IconButton, Loaded } from "../ui/parts.tsx";
import { save } from "../ui/save.ts";
import type { PaneProps } from "./panes.tsx";

export function ChangesPane({ environment, turns }: PaneProps) {
  const chosen = useRoute().query.get("run") ?? "";
  // Only a turn with a snapshot can be compared without waking the sandbox.
  const saved = turns.filter(({ result }) => result?.snapshotId);
  const runId = chosen || saved.filter(({ undone }) => !undone).map(runIdOf)[0];
  const diff = useCall("env.diff", runId !== undefined && { environmentId: environment.id, runId }, { final: true });
  if (!chosen && saved.length === 0) return <Empty>When a turn has ended, what it changed appears here.</Empty>;

  const download = ({ files }: DiffReply) =>
    save(
      `${runId}.patch`,
      files.flatMap(({ patch }) => patch ?? []),
    );
  return (
    <>
      <div className="row bar">
        <select className="grow" aria-label="Turn" value={chosen} onChange={({ target }) => replaceQuery({ run: target.value })}>
          <option value="">The latest turn</option>
          {saved.map((turn) => (
            <option key={runIdOf(turn)} value={runIdOf(turn)}>
              {turn.undone && "(undone) "}
              {gist(promptOf(turn))}
            </option>
          ))}
          {chosen && !saved.map(runIdOf).includes(chosen) && <option value={chosen}>Turn {shortId(chosen)}</option>}
        </select>
        {diff.data && diff.data.files.length > 0 && (
          <span className="muted">
            <DiffTotals files={diff.data.files} />
          </span>
        )}
        <IconButton
          icon={Download}
          label="Download the patch"
          disabled={!diff.data?.files.length}
          onClick={() => diff.data && download(diff.data)}
        />
      </div>
      {diff.data?.truncated && <p className="banner">The turn changed more than a diff can hold, so some of it is left out.</p>}
      {runId === undefined ? (
        <Empty>The latest turns have been undone.</Empty>
      ) : (
        <Loaded query={diff}>
          {({ files }) => (files.length > 0 ? <Diff key={runId} files={files} /> : <Empty>This turn changed no file.</Empty>)}
        </Loaded>
      )}
    </>
  );
}
