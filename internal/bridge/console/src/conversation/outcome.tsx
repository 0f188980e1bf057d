// The line below a turn: how it stands, what it cost, and what can be done about it.
import type { Environment, Result, Turn, Usage } from "@agentmesh/client";
import { FileDiff, Square } from "lucide-react";
import { useEffect, useState } from "react";
import { canStartTurns } from "../access/access.ts";
import { takesWork } from "../environment/status.tsx";
import { useAccess } from "../mesh/context.ts";
import { useCall } from "../mesh/queries.ts";
import { paneHref, turnHref, useRoute } from "../route.ts";
import { DiffTotals } from "../text/diff.tsx";
import { ActionButton } from "../ui/dialog.tsx";
import { compact, dollars, duration, explain, words } from "../ui/format.ts";
import { Badge, Time } from "../ui/parts.tsx";
import type { LogView } from "./log.ts";
import { isOpenRequest } from "./transcript.ts";
import { UndoButton } from "./undo.tsx";

/** A turn that is only scrolled past is on the page for less than this, and its diff is not worth making. */
const glanceMs = 400;

interface Props {
  turn: Turn;
  environment: Environment | undefined;
  view: LogView;
}

export function Outcome({ turn, environment, view }: Props) {
  const access = useAccess();
  const { runId, environmentId } = turn.controlRef;
  const result = view.result ?? turn.result;
  const openStatus = view.blocks.some(isOpenRequest) ? "waiting" : view.started ? "running" : turn.status;
  const status = result?.status ?? openStatus;
  const revisable = result && environment && takesWork(environment) && canStartTurns(access, environmentId);
  return (
    <>
      {result?.status === "failed" && <p className="failure">{explain(result.error ?? words(result.reason ?? ""))}</p>}
      <div className="row outcome">
        <span role={turn.endedAt ? undefined : "status"} className="status">
          <Badge status={status} />
        </span>
        {turn.undone && <Badge status="undone" />}
        <span className="grow">
          {status === "queued" ? (
            "It waits for its sandbox, or for the turn before it."
          ) : (
            <a href={turnHref(runId)}>
              <Time at={turn.createdAt} />
            </a>
          )}
          {result && factsOf(turn, result).map((fact) => ` · ${fact}`)}
          {result?.usage && <Spent usage={result.usage} incomplete={result.usageIncomplete} />}
        </span>
        {!result && access.control && (
          <ActionButton verb={status === "queued" ? "Cancel" : "Stop"} work={(mesh, options) => mesh.cancel(runId, options)}>
            <Square />
          </ActionButton>
        )}
        {revisable && result.snapshotId && <Revisions turn={turn} />}
      </div>
    </>
  );
}

function factsOf({ createdAt, endedAt }: Turn, { status, reason }: Result): string[] {
  return [
    status === "cancelled" && reason !== "requested" && reason && words(reason),
    endedAt && duration(Date.parse(endedAt) - Date.parse(createdAt)),
  ].filter((fact) => typeof fact === "string");
}

function Spent({ usage, incomplete }: { usage: Usage; incomplete: boolean | undefined }) {
  const { inputTokens, outputTokens, totalTokens = inputTokens + outputTokens, cost } = usage;
  return (
    <span title={`${inputTokens.toLocaleString()} tokens in, ${outputTokens.toLocaleString()} out`}>
      {" · "}
      {incomplete && "at least "}
      {compact(totalTokens)} tokens{cost !== undefined && `, ${dollars(cost)}`}
    </span>
  );
}

function Revisions({ turn }: { turn: Turn }) {
  const { runId, environmentId } = turn.controlRef;
  const route = useRoute();
  const [looked, setLooked] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setLooked(true), glanceMs);
    return () => clearTimeout(timer);
  }, []);
  const { data: diff, error } = useCall("env.diff", looked && { environmentId, runId }, { final: true });
  // The turn's snapshots have been pruned.
  if (error) return null;
  const query = { pane: "changes", run: runId };
  return (
    <span className="row">
      {diff && diff.files.length > 0 && (
        <a className="button quiet" href={paneHref(route, environmentId, query)}>
          <FileDiff />
          <DiffTotals files={diff.files} />
          {diff.truncated && " and more"}
        </a>
      )}
      {/* The key closes a dialog that is open when the turn is undone or redone, so that it cannot turn into its opposite. */}
      <UndoButton key={String(turn.undone)} turn={turn} />
    </span>
  );
}
