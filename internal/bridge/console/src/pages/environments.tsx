import type { Environment, EnvironmentStatus } from "@agentmesh/client";
import { useEffect, useLayoutEffect, useRef, useState } from "react";
import { VList, type CacheSnapshot, type VListHandle } from "virtua";
import { DestroyButton, Ending, RetryButton } from "../environment/status.tsx";
import { useList } from "../mesh/queries.ts";
import { environmentHref, replaceQuery, useRoute } from "../route.ts";
import { Options, verbatim } from "../ui/form.tsx";
import { explain, nameOf } from "../ui/format.ts";
import { Badge, Empty, Loaded, Page, Time } from "../ui/parts.tsx";
import { CreateButton } from "./create.tsx";

const statuses: EnvironmentStatus[] = ["running", "stopped", "failed", "pending", "unknown", "destroyed", "expired"];
const pageRows = 50;
/** A search waits for a pause of this length in the typing. */
const typingMs = 200;

/** Where the list was when the user last left it, so that Back returns there. */
let left: { filter: string; offset: number; sizes: CacheSnapshot } | undefined;

export function EnvironmentsPage() {
  const { query } = useRoute();
  const [search, status] = [query.get("search") ?? "", statuses.find((each) => each === query.get("status"))];
  const [settled, setSettled] = useState(search);
  useEffect(() => {
    const timer = setTimeout(() => setSettled(search), typingMs);
    return () => clearTimeout(timer);
  }, [search]);
  return (
    <Page title="Environments" actions={<CreateButton />}>
      <div className="row">
        <input
          className="grow"
          type="search"
          aria-label="Search"
          aria-keyshortcuts="/"
          placeholder="Name, key or id"
          maxLength={512}
          {...verbatim}
          value={search}
          onChange={({ target }) => replaceQuery({ search: target.value })}
        />
        <select aria-label="Status" value={status ?? ""} onChange={({ target }) => replaceQuery({ status: target.value })}>
          <option value="">Any status</option>
          <Options of={statuses} />
        </select>
      </div>
      <List key={`${status} ${settled}`} search={settled.trim() || undefined} status={status} />
    </Page>
  );
}

function List({ search, status }: { search: string | undefined; status: EnvironmentStatus | undefined }) {
  const [wanted, setWanted] = useState(pageRows);
  const query = useList("env.list", { search, status, newestFirst: true, limit: pageRows }, (page) => page.environments, wanted);
  const none = search || status ? "No environment matches." : "No environments yet. Create one to begin.";
  return (
    <Loaded query={query}>
      {(environments) =>
        environments.length === 0 ? (
          <Empty>{none}</Empty>
        ) : (
          <Scroller filter={`${status} ${search}`} environments={environments} onNearEnd={() => setWanted(environments.length + 1)} />
        )
      }
    </Loaded>
  );
}

function Scroller({ filter, environments, onNearEnd }: { filter: string; environments: Environment[]; onNearEnd: () => void }) {
  const list = useRef<VListHandle>(null);
  const [before] = useState(() => (left?.filter === filter ? left : undefined));
  useLayoutEffect(() => {
    const handle = list.current;
    if (!handle) return;
    if (before) handle.scrollTo(before.offset);
    return () => void (left = { filter, offset: handle.scrollOffset, sizes: handle.cache });
  }, [filter, before]);
  const scrolled = (offset: number) => list.current && list.current.scrollSize - offset < 3 * list.current.viewportSize && onNearEnd();
  return (
    <VList
      ref={list}
      className="rows fills"
      role="list"
      aria-label="Environments"
      data={environments}
      cache={before?.sizes}
      onScroll={scrolled}
    >
      {(environment) => <EnvironmentRow key={environment.id} environment={environment} />}
    </VList>
  );
}

export function EnvironmentRow({ environment }: { environment: Environment }) {
  const { id, name, idempotencyKey, status, backend, provider, createdAt, lastUsedAt, error } = environment;
  return (
    <div className="entry" role="listitem">
      <div className="grow">
        <div className="row tight">
          <a className="clip name" href={environmentHref(id)}>
            {nameOf(environment)}
          </a>
          <Badge status={status} />
        </div>
        <div className="muted detail">
          {name && idempotencyKey && (
            <>
              <code>{idempotencyKey}</code> ·{" "}
            </>
          )}
          {backend} on {provider} · {lastUsedAt ? "used" : "created"} <Time at={lastUsedAt ?? createdAt} /> ·{" "}
          <Ending environment={environment} />
        </div>
        {error && <div className="bad detail">{explain(error.message)}</div>}
      </div>
      {status === "failed" && (
        <div className="row ends">
          <RetryButton environment={environment} />
          <DestroyButton environment={environment} />
        </div>
      )}
    </div>
  );
}
