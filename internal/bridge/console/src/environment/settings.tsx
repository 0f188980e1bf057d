import type { CallOptions, Environment, Mesh } from "@agentmesh/client";
import { useQuery } from "@tanstack/react-query";
import { isShell } from "../conversation/sessions.tsx";
import { useConnection } from "../mesh/context.ts";
import { useCall, useProviderOf } from "../mesh/queries.ts";
import { Checkpoints, NewCheckpointButton } from "../pages/checkpoints.tsx";
import { ActionButton, ConfirmButton, DialogButton, FormDialog } from "../ui/dialog.tsx";
import { Field, numberOf, Options } from "../ui/form.tsx";
import { dayMs, duration, hourMs, size } from "../ui/format.ts";
import { Facts, Loaded, Row, Rows, Section, Time } from "../ui/parts.tsx";
import { BudgetSection } from "./budget.tsx";
import type { PaneProps } from "./panes.tsx";
import { DestroyButton, Ending, hasEnded, takesWork } from "./status.tsx";

export const lifetimes = { [hourMs]: "1 hour", [4 * hourMs]: "4 hours", [8 * hourMs]: "8 hours", [dayMs]: "24 hours" };

export function SettingsPane({ environment }: PaneProps) {
  const { id, status, idempotencyKey, backend, provider, createdAt, lastUsedAt, expiresAt, idleMs, billingOwner, metadata } = environment;
  const live = takesWork(environment);
  const checkpoints = useProviderOf(environment)?.capabilities.branching.checkpoint;
  const facts = {
    Id: <code>{id}</code>,
    Key: idempotencyKey && <code>{idempotencyKey}</code>,
    Runs: `${backend} on ${provider}`,
    Created: <Time at={createdAt} />,
    "Last used": lastUsedAt && <Time at={lastUsedAt} />,
    Lifetime: <Ending environment={environment} />,
    Stops: live && idleMs && `after ${duration(idleMs)} without use`,
    "Billed to": billingOwner,
    Metadata: metadata && <code>{JSON.stringify(metadata)}</code>,
  };
  const actions = (
    <>
      {live && expiresAt && <ExtendButton environmentId={id} />}
      {status === "running" && idleMs && <ActionButton verb="Stop sandbox" work={(mesh, options) => mesh.stop(id, options)} />}
      {status !== "failed" && !hasEnded(environment) && <DestroyButton environment={environment} />}
    </>
  );
  return (
    <div className="sheet">
      <Section title="Environment" actions={actions}>
        <Facts facts={facts} />
      </Section>
      {!hasEnded(environment) && <Setup environment={environment} />}
      {live && !isShell(environment) && (
        <>
          <BudgetSection environmentId={id} />
          <Attachments environmentId={id} />
        </>
      )}
      {checkpoints && (
        <Section title="Checkpoints" actions={live && <NewCheckpointButton environmentId={id} />}>
          <Checkpoints environmentId={id} />
        </Section>
      )}
    </div>
  );
}

function ExtendButton({ environmentId }: { environmentId: string }) {
  const extend = (form: FormData, mesh: Mesh, options: CallOptions) =>
    mesh.call("env.extend", { environmentId, ttlMs: numberOf(form, "ttlMs") ?? 0 }, options);
  const dialog = (close: () => void) => (
    <FormDialog title="Put off its expiry" verb="Extend" submit={extend} onClose={close}>
      <Field label="Keep it from now for" hint="It cannot outlast the operator's maximum lifetime.">
        <select name="ttlMs">
          <Options of={lifetimes} />
        </select>
      </Field>
    </FormDialog>
  );
  return <DialogButton dialog={dialog}>Extend</DialogButton>;
}

const names = (list: string[] = []) => (list.length > 0 ? <code>{list.join(", ")}</code> : "none");

function Setup({ environment }: { environment: Environment }) {
  return (
    <Section title="Set-up">
      <Loaded query={useCall("env.settings", { environmentId: environment.id })}>
        {({ variables, secrets, egress, resources: { cpu, memoryMb, diskMb } = {}, profile, model, repoUrl, gitRef, snapshots }) => (
          <Facts
            facts={{
              Variables: names(variables),
              Secrets: names(secrets),
              Model: model,
              Profile: profile,
              Repository: repoUrl && [repoUrl, gitRef].filter(Boolean).join(" at "),
              Network: egress && [egress.mode, egress.allowDomains?.join(", ")].filter(Boolean).join(": "),
              Limits: [cpu && `${cpu} CPU`, memoryMb && `${memoryMb} MB of memory`, diskMb && `${diskMb} MB of disk`]
                .filter(Boolean)
                .join(", "),
              Snapshots: snapshots ? "after each turn" : "off",
            }}
          />
        )}
      </Loaded>
    </Section>
  );
}

function Attachments({ environmentId }: { environmentId: string }) {
  const { once } = useConnection();
  const { data = [] } = useQuery({
    queryKey: ["attachments", environmentId],
    queryFn: ({ signal }) => once.attachments(environmentId, { signal }),
  });
  if (data.length === 0) return null;
  return (
    <Section title="Attachments">
      <Rows empty="">
        {data.map(({ url, filename = "A file without a name", bytes, uploadedAt }) => (
          <Row
            key={url}
            title={filename}
            detail={
              <>
                {size(bytes)} · <Time at={uploadedAt} />
              </>
            }
          >
            <ConfirmButton
              verb="Delete"
              what={filename}
              changes={["attachments"]}
              work={(mesh, options) => mesh.deleteAttachment(environmentId, { url }, options)}
            >
              The conversation can no longer show it. A copy that a turn has put in the sandbox stays there.
            </ConfirmButton>
          </Row>
        ))}
      </Rows>
    </Section>
  );
}
