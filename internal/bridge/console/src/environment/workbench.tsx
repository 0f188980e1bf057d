// An environment's page: its sessions, the conversation, and the panes beside it.
import type { Environment } from "@agentmesh/client";
import { useEffect } from "react";
import { Conversation } from "../conversation/conversation.tsx";
import { firstSession, isShell, Sessions, useSessions } from "../conversation/sessions.tsx";
import { useAccess } from "../mesh/context.ts";
import { useEnvironment } from "../mesh/queries.ts";
import { Failure } from "../pages/failure.tsx";
import { replaceQuery, useRoute } from "../route.ts";
import { nameOf } from "../ui/format.ts";
import { Badge, Empty, Loaded, Title } from "../ui/parts.tsx";
import { Panes } from "./panes.tsx";
import { ShareButton } from "./share.tsx";
import { Trouble, WakeButton } from "./status.tsx";

export function Workbench({ environmentId }: { environmentId: string }) {
  const query = useEnvironment(environmentId);
  if (query.error) return <Failure error={query.error} />;
  return <Loaded query={query}>{({ environment }) => <Bench environment={environment} />}</Loaded>;
}

function Bench({ environment }: { environment: Environment }) {
  const { owner } = useAccess();
  const { query } = useRoute();
  const sessions = useSessions(environment);
  const sessionId = query.get("session") ?? undefined;
  // The choice goes into the address, so that the page stays put when another session is used.
  const choice = !sessionId && !isShell(environment) && sessions && firstSession(sessions);
  useEffect(() => {
    if (choice) replaceQuery({ session: choice });
  }, [choice]);

  const { id, status, backend, provider } = environment;
  return (
    <div className="workbench" data-pane={query.has("pane") || undefined}>
      <Title text={nameOf(environment)} />
      <header className="heading">
        <h1 className="clip">{nameOf(environment)}</h1>
        <span role="status">
          <Badge status={status} />
        </span>
        <span className="muted grow clip about">
          {backend} on {provider}
        </span>
        {owner && status === "stopped" && <WakeButton environment={environment} />}
        {owner && <ShareButton scope={{ environmentId: id }} sessionId={sessionId} />}
      </header>
      <Trouble environment={environment} />
      <div className="columns">
        <div className="talk">
          <Sessions environment={environment} sessions={sessions ?? []} current={sessionId} />
          {sessionId || isShell(environment) ? (
            <Conversation key={sessionId} environment={environment} sessionId={sessionId} />
          ) : (
            <Empty>Loading…</Empty>
          )}
        </div>
        <Panes environment={environment} />
      </div>
    </div>
  );
}
