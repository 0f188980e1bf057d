import type { Environment } from "@agentmesh/client";
import { useEffect, useState } from "react";
import { Virtualizer } from "virtua";
import { canStartTurns } from "../access/access.ts";
import { takesWork } from "../environment/status.tsx";
import { useAccess } from "../mesh/context.ts";
import { useFollow } from "../ui/follow.ts";
import { Empty, Loaded } from "../ui/parts.tsx";
import { Composer } from "./composer.tsx";
import { Dock } from "./dock.tsx";
import { LeftDraft } from "./draft.tsx";
import { runIdOf } from "./history.ts";
import { useOutbox } from "./outbox.tsx";
import { Unsent } from "./prompt.tsx";
import { isShell } from "./sessions.tsx";
import { TurnView } from "./turn.tsx";
import { useHistory } from "./use-history.ts";

/** Earlier turns are read when the top is this near. */
const readAheadPx = 1_500;

export function Conversation({ environment, sessionId }: { environment: Environment; sessionId: string | undefined }) {
  const { query, readEarlier } = useHistory(environment.id, sessionId);
  const { box, away, follow } = useFollow();
  const turns = query.data?.turns ?? [];
  const unsent = useOutbox().filter(
    (message) =>
      message.environmentId === environment.id && message.sessionId === sessionId && !turns.some(({ turnId }) => turnId === message.turnId),
  );
  const open = turns.flatMap((turn, place) => (turn.endedAt ? [] : [place]));
  const writable = canStartTurns(useAccess(), environment.id) && takesWork(environment);

  // The list keeps its position only if it is told that turns were added at its beginning.
  const [seen, setSeen] = useState({ first: turns[0] && runIdOf(turns[0]), count: turns.length, prepended: false });
  const first = turns[0] && runIdOf(turns[0]);
  if (first !== seen.first || turns.length !== seen.count)
    setSeen({ first, count: turns.length, prepended: seen.count > 0 && first !== seen.first });

  const readIfNearTop = () => {
    const { scrollTop = 0, scrollHeight = 0 } = box.current ?? {};
    // A long list is at its top for a moment before it has jumped to its end.
    if (away ? scrollTop < readAheadPx : scrollHeight < readAheadPx) readEarlier();
  };
  useEffect(readIfNearTop);

  const invitation = isShell(environment) ? "Run a command to begin." : "Tell the agent what to do.";
  return (
    <section className="conversation" aria-label="Conversation">
      <div ref={box} className="thread" tabIndex={0} role="group" aria-label="Turns">
        <div>
          <Loaded query={query}>{() => turns.length + unsent.length === 0 && <Empty>No turns yet. {writable && invitation}</Empty>}</Loaded>
          <Virtualizer
            data={turns}
            scrollRef={box}
            shift={seen.prepended}
            keepMounted={open}
            itemSize={240}
            onScroll={readIfNearTop}
            onResize={readIfNearTop}
          >
            {(turn) => <TurnView key={runIdOf(turn)} turn={turn} environment={environment} away={away} />}
          </Virtualizer>
          {unsent.map((message) => (
            <Unsent key={message.turnId} message={message} />
          ))}
        </div>
      </div>
      <Dock away={away} follow={follow}>
        {writable && <Composer environment={environment} sessionId={sessionId} busy={open.length > 0} onSend={() => follow(true)} />}
        {!takesWork(environment) && <LeftDraft environmentId={environment.id} sessionId={sessionId} />}
      </Dock>
    </section>
  );
}
