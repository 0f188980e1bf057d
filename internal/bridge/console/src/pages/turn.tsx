import type { Turn } from "@agentmesh/client";
import { Dock } from "../conversation/dock.tsx";
import { sessionToShow } from "../conversation/sessions.tsx";
import { TurnView } from "../conversation/turn.tsx";
import { ShareButton } from "../environment/share.tsx";
import { useAccess } from "../mesh/context.ts";
import { useCall } from "../mesh/queries.ts";
import { environmentHref } from "../route.ts";
import { useFollow } from "../ui/follow.ts";
import { nameOf, shortId } from "../ui/format.ts";
import { Loaded, Title } from "../ui/parts.tsx";
import { Failure } from "./failure.tsx";

/** One turn by itself, which is what a link to a turn shows. */
export function TurnPage({ runId }: { runId: string }) {
  const query = useCall("turn.get", { runId });
  if (query.error) return <Failure error={query.error} />;
  return <Loaded query={query}>{(turn) => <OneTurn turn={turn} />}</Loaded>;
}

function OneTurn({ turn }: { turn: Turn }) {
  const { runId, environmentId, sessionId } = turn.controlRef;
  const access = useAccess();
  const environment = useCall("env.get", !access.runId && { environmentId }).data?.environment;
  const { box, away, follow } = useFollow();
  const title = `Turn ${shortId(runId)}`;
  return (
    <div className="workbench">
      <Title text={title} />
      <header className="heading">
        {environment && (
          <a className="clip" href={environmentHref(environmentId, { session: sessionToShow(environment, sessionId) })}>
            {nameOf(environment)}
          </a>
        )}
        <h1 className="clip grow" title={runId}>
          {title}
        </h1>
        {access.owner && <ShareButton scope={{ runId }} />}
      </header>
      <section className="conversation" aria-label="Conversation">
        <div ref={box} className="thread" tabIndex={0} role="group" aria-label="Turns">
          <div>
            <TurnView turn={turn} environment={environment} away={away} />
          </div>
        </div>
        <Dock away={away} follow={follow} />
      </section>
    </div>
  );
}
