// What an environment's status means to its user, and what can be done about it.
import type { Environment } from "@agentmesh/client";
import { useAccess } from "../mesh/context.ts";
import { useProviderOf } from "../mesh/queries.ts";
import { ActionButton, ConfirmButton } from "../ui/dialog.tsx";
import { explain, nameOf, words } from "../ui/format.ts";
import { Empty, Time } from "../ui/parts.tsx";

export const hasEnded = ({ status }: Environment) => ["destroying", "destroyed", "expired"].includes(status);
export const takesWork = (environment: Environment) => !hasEnded(environment) && environment.status !== "failed" && !environment.exact;

/** Says when an environment ends. One that has failed never began. */
export function Ending({ environment }: { environment: Environment }) {
  const { status, endedAt, expiresAt } = environment;
  if (status === "failed") return "never ran";
  if (hasEnded(environment))
    return endedAt ? (
      <>
        ended <Time at={endedAt} />
      </>
    ) : (
      "ending"
    );
  return expiresAt ? (
    <>
      expires <Time at={expiresAt} />
    </>
  ) : (
    "kept until destroyed"
  );
}

export function DestroyButton({ environment }: { environment: Environment }) {
  return (
    <ConfirmButton
      verb="Destroy"
      what={nameOf(environment)}
      work={(mesh, options) => mesh.call("env.destroy", { environmentId: environment.id }, options)}
    >
      Its sandbox, its files and its snapshots are deleted for good. Its checkpoints stay.
    </ConfirmButton>
  );
}

export function RetryButton({ environment }: { environment: Environment }) {
  return <ActionButton verb="Retry" work={(mesh, options) => mesh.retry(environment.id, options)} />;
}

export function WakeButton({ environment }: { environment: Environment }) {
  return <ActionButton verb="Wake" work={(mesh, options) => mesh.wake(environment.id, options)} />;
}

/** Explains what is wrong with an environment, if anything is. */
export function Trouble({ environment }: { environment: Environment }) {
  const { owner } = useAccess();
  const provider = useProviderOf(environment);
  const { status, error, reason } = environment;
  if (status === "failed") {
    return (
      <div className="banner bad" role="alert">
        <span className="grow cause">It could not be created. {explain(error?.message ?? "")}</span>
        {owner && (
          <span className="row">
            <RetryButton environment={environment} />
            <DestroyButton environment={environment} />
          </span>
        )}
      </div>
    );
  }
  if (hasEnded(environment))
    return (
      <p className="banner plain">
        It has ended{reason && reason !== "requested" && ` (${words(reason)})`}. Its turns can be read for 7 days.
      </p>
    );
  if (provider?.workers === 0) {
    return (
      <p className="banner" role="alert">
        No worker for {provider.name} is running, so work here waits. Start an adapter-worker.
      </p>
    );
  }
  if (status === "unknown")
    return (
      <p className="banner" role="alert">
        Its sandbox does not answer. The mesh keeps trying.
      </p>
    );
  return (
    error && (
      <p className="banner cause" role="alert">
        {explain(error.message)}
      </p>
    )
  );
}

/** Stands in for a pane that needs the sandbox. Merely looking at a pane wakes nothing. */
export function Asleep({ environment }: { environment: Environment }) {
  const { owner } = useAccess();
  if (environment.status !== "stopped") return <Empty>The environment is {environment.status}.</Empty>;
  return (
    <Empty>
      <p>The environment is stopped, and keeps its files.</p>
      {owner ? <WakeButton environment={environment} /> : <p>A message wakes it.</p>}
    </Empty>
  );
}
