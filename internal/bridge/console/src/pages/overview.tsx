import type { Turn } from "@agentmesh/client";
import type { ReactNode } from "react";
import { runIdOf } from "../conversation/history.ts";
import { useCall, useEnvironment, useList, useProviders } from "../mesh/queries.ts";
import { environmentHref, href, turnHref } from "../route.ts";
import { counted, explain, gist, nameOf, promptOf, shortId, words } from "../ui/format.ts";
import { Badge, Loaded, Page, Row, Rows, Section, Time } from "../ui/parts.tsx";
import { CreateButton } from "./create.tsx";
import { EnvironmentRow } from "./environments.tsx";
import { Usage } from "./usage.tsx";

const shown = 5;
const [maxRunning, maxWaiting] = [2_000, 20];

export function OverviewPage() {
  return (
    <Page title="Overview" actions={<CreateButton />}>
      <div className="panels">
        <div className="stack wide">
          <Waiting />
          <Failures />
          <Latest />
        </div>
        <div className="stack wide">
          <Usage />
          <Providers />
        </div>
      </div>
    </Page>
  );
}

function Waiting() {
  const query = useList("turn.list", { status: "running", limit: 500 }, (page) => page.turns, maxRunning);
  return (
    <Section title="Waiting for an answer">
      <Loaded query={query}>
        {(running) => {
          const waiting = running.filter((turn) => turn.pendingInteractions.length > 0);
          return (
            <>
              <Rows empty={`No agent waits for you. ${running.length > 0 ? `Running now: ${counted(running.length, "turn")}.` : ""}`}>
                {waiting.slice(0, maxWaiting).map((turn) => {
                  const { environmentId, sessionId } = turn.controlRef;
                  const link = (
                    <a href={environmentHref(environmentId, { session: sessionId })}>{gist(turn.pendingInteractions[0]?.title ?? "")}</a>
                  );
                  return <TurnRow key={runIdOf(turn)} turn={turn} title={link} status="waiting" />;
                })}
              </Rows>
              {waiting.length > maxWaiting && <p className="muted">{waiting.length - maxWaiting} more wait behind these.</p>}
            </>
          );
        }}
      </Loaded>
    </Section>
  );
}

function TurnRow({ turn, title, status }: { turn: Turn; title: ReactNode; status: string }) {
  const { environmentId } = turn.controlRef;
  const environment = useEnvironment(environmentId).data?.environment;
  const { error, reason } = turn.result ?? {};
  const detail = (
    <>
      {environment ? nameOf(environment) : shortId(environmentId)} · <Time at={turn.endedAt ?? turn.createdAt} />
      {reason && <div className="bad">{explain(error ?? words(reason))}</div>}
    </>
  );
  return (
    <Row title={title} detail={detail}>
      <Badge status={status} />
    </Row>
  );
}

function Failures() {
  const failed = { status: "failed", newestFirst: true, limit: shown } as const;
  const environments = useList("env.list", failed, (page) => page.environments, shown);
  const turns = useList("turn.list", failed, (page) => page.turns, shown);
  return (
    <Section title="Failed" actions={environments.more && <a href={href(["environments"], { status: "failed" })}>All that failed</a>}>
      <Loaded query={environments}>
        {(list) => (
          <Loaded query={turns}>
            {(failedTurns) => (
              <Rows empty="Nothing has failed.">
                {[
                  ...list.slice(0, shown).map((environment) => <EnvironmentRow key={environment.id} environment={environment} />),
                  ...failedTurns
                    .slice(0, shown)
                    .map((turn) => (
                      <TurnRow
                        key={runIdOf(turn)}
                        turn={turn}
                        title={<a href={turnHref(runIdOf(turn))}>{gist(promptOf(turn)) || "A turn"}</a>}
                        status="failed"
                      />
                    )),
                ]}
              </Rows>
            )}
          </Loaded>
        )}
      </Loaded>
    </Section>
  );
}

function Latest() {
  const query = useList("env.list", { newestFirst: true, limit: 2 * shown }, (page) => page.environments, shown);
  return (
    <Section title="Latest environments" actions={<a href={href(["environments"])}>Show all</a>}>
      <Loaded query={query}>
        {(environments) => (
          <Rows empty="None is in use. Create one to begin.">
            {environments
              .filter(({ status }) => status !== "failed")
              .slice(0, shown)
              .map((each) => (
                <EnvironmentRow key={each.id} environment={each} />
              ))}
          </Rows>
        )}
      </Loaded>
    </Section>
  );
}

function Providers() {
  const queues = useCall("queue.list", {}).data?.queues;
  const jobs = (name: string, state: "waiting" | "active") =>
    queues?.filter(({ provider }) => provider === name).reduce((sum, queue) => sum + queue[state], 0);
  return (
    <Section title="Providers">
      <Loaded query={useProviders()}>
        {({ providers }) => (
          <Rows empty="No provider is known yet. Start an adapter-worker.">
            {providers.map(({ name, workers, backends }) => (
              <Row
                key={name}
                title={name}
                detail={
                  <>
                    {queues && `${jobs(name, "active")} jobs active, ${jobs(name, "waiting")} queued · `}
                    {backends.join(", ")}
                  </>
                }
              >
                <Badge status={workers > 0 ? counted(workers, "worker") : "no worker"} tone={workers > 0 ? "good" : "bad"} />
              </Row>
            ))}
          </Rows>
        )}
      </Loaded>
    </Section>
  );
}
