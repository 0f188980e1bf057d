import type { CallOptions, Checkpoint, Mesh, StoredCheckpoint } from "@agentmesh/client";
import { useState } from "react";
import { useList } from "../mesh/queries.ts";
import { environmentHref, navigate } from "../route.ts";
import { ConfirmButton, DialogButton, FormDialog } from "../ui/dialog.tsx";
import { Field, textOf } from "../ui/form.tsx";
import { counted, newKey, shortId, size, words } from "../ui/format.ts";
import { Badge, Loaded, Page, Row, Rows, Time } from "../ui/parts.tsx";

const changes = ["checkpoint.list"];
const maxCheckpoints = 2_000;

export const checkpointName = ({ name, checkpoint }: StoredCheckpoint) => name || shortId(checkpoint.checkpointId);

export function useCheckpoints(environmentId?: string) {
  const kept = ({ checkpoints }: { checkpoints: StoredCheckpoint[] }) => checkpoints.filter(({ status }) => status !== "deleted");
  return useList("checkpoint.list", { environmentId, limit: 1_000 }, kept, maxCheckpoints, { everyMs: 10_000 });
}

export function CheckpointsPage() {
  return (
    <Page title="Checkpoints">
      <Checkpoints />
    </Page>
  );
}

/** Lists an environment's checkpoints, or all the tenant's. */
export function Checkpoints({ environmentId }: { environmentId?: string }) {
  const where = environmentId ? "" : " Take one in an environment's settings.";
  return (
    <Loaded query={useCheckpoints(environmentId)}>
      {(checkpoints) => (
        <Rows empty={`No checkpoints yet. A checkpoint keeps an environment's files, so that others can start from them.${where}`}>
          {checkpoints.toReversed().map((stored) => (
            <CheckpointRow key={stored.checkpoint.checkpointId} stored={stored} withSource={!environmentId} />
          ))}
        </Rows>
      )}
    </Loaded>
  );
}

function CheckpointRow({ stored, withSource }: { stored: StoredCheckpoint; withSource: boolean }) {
  const { checkpoint, status, bytes, expiresAt, error } = stored;
  const source = checkpoint.environmentId ?? checkpoint.source?.environmentId;
  const detail = (
    <>
      <Time at={checkpoint.createdAt} />
      {bytes !== undefined && ` · ${size(bytes)}`}
      {expiresAt && (
        <>
          {" "}
          · expires <Time at={expiresAt} />
        </>
      )}
      {withSource && source && (
        <>
          {" "}
          · of <a href={environmentHref(source)}>{shortId(source)}</a>
        </>
      )}
      {error && <div className="bad">{error.message}</div>}
    </>
  );
  return (
    <Row title={checkpointName(stored)} detail={detail}>
      {status === "ready" ? (
        <DialogButton className="quiet" dialog={(close) => <Fork checkpoint={checkpoint} close={close} />}>
          Fork
        </DialogButton>
      ) : (
        <Badge status={status} />
      )}
      <ConfirmButton
        verb="Delete"
        what={checkpointName(stored)}
        changes={changes}
        work={(mesh, options) => remove(mesh, checkpoint, options)}
      >
        Its files cannot be brought back.
      </ConfirmButton>
    </Row>
  );
}

async function remove(mesh: Mesh, { checkpointId, provider }: Checkpoint, options: CallOptions): Promise<void> {
  const {
    status,
    message,
    blockingTargetIds = [],
  } = await mesh.call("checkpoint.delete", { kind: "checkpoint", targetId: checkpointId, provider }, options);
  if (status === "in_use")
    throw new Error(`It has ${counted(blockingTargetIds.length, "fork")} to destroy first: ${blockingTargetIds.join(", ")}`);
  if (status !== "deleted" && status !== "already_absent") throw new Error(message ?? words(status));
}

function Fork({ checkpoint, close }: { checkpoint: Checkpoint; close: () => void }) {
  const [idempotencyKey] = useState(() => `console-${newKey(6)}`);
  const fork = async (form: FormData, mesh: Mesh, options: CallOptions) => {
    const { environment, message, status } = await mesh.fork({ checkpoint, idempotencyKey, name: textOf(form, "name") }, options);
    if (!environment) throw new Error(message ?? words(status));
    navigate(environmentHref(environment.environmentId));
  };
  return (
    <FormDialog title="Fork a checkpoint" verb="Fork" submit={fork} onClose={close}>
      <Field label="Name" hint="The new environment begins with the checkpoint's files.">
        <input name="name" autoComplete="off" />
      </Field>
    </FormDialog>
  );
}

export function NewCheckpointButton({ environmentId }: { environmentId: string }) {
  const take = (form: FormData, mesh: Mesh, options: CallOptions) =>
    mesh.checkpoint({ environmentId, name: textOf(form, "name") }, options);
  const dialog = (close: () => void) => (
    <FormDialog title="New checkpoint" verb="Save" changes={changes} submit={take} onClose={close}>
      <Field label="Name" hint="It keeps the files as they are now, also after the environment is destroyed.">
        <input name="name" autoComplete="off" />
      </Field>
    </FormDialog>
  );
  return <DialogButton dialog={dialog}>New checkpoint</DialogButton>;
}
