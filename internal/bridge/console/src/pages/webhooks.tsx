import type { CallOptions, Delivery, DeliveryStatus, Mesh, Webhook } from "@agentmesh/client";
import { Plus } from "lucide-react";
import { useState } from "react";
import { useCall, useList } from "../mesh/queries.ts";
import { ActionButton, ConfirmButton, CopyDialog, DialogButton, FormDialog } from "../ui/dialog.tsx";
import { Fold } from "../ui/fold.tsx";
import { Field, freeName, Options, textOf, verbatim } from "../ui/form.tsx";
import { counted, explain } from "../ui/format.ts";
import { Badge, Empty, Loaded, Page, Row, Rows, Time } from "../ui/parts.tsx";

const changes = ["webhook.list", "webhook.deliveries"];
const pageRows = 50;

const events: Record<string, string> = {
  "agentmesh.interaction.requested.v1": "An agent asks",
  "agentmesh.turn.status.v1": "A turn's status changes",
  "agentmesh.env.status.v1": "An environment's status changes",
};

export function WebhooksPage() {
  const query = useCall("webhook.list", {}, { everyMs: 10_000 });
  return (
    <Page
      title="Webhooks"
      actions={
        <DialogButton className="primary" aria-keyshortcuts="n" dialog={(close) => <Editor close={close} />}>
          <Plus />
          New webhook
        </DialogButton>
      }
    >
      <Loaded query={query}>
        {({ webhooks }) =>
          webhooks.length > 0 ? (
            webhooks.map((webhook) => <WebhookCard key={webhook.name} webhook={webhook} />)
          ) : (
            <Empty>No webhooks yet. A webhook tells your server when an agent asks, or a turn ends.</Empty>
          )
        }
      </Loaded>
    </Page>
  );
}

function WebhookCard({ webhook }: { webhook: Webhook }) {
  const { name, url, types } = webhook;
  return (
    <div className="card stack" role="group" aria-label={name}>
      <div className="row">
        <b className="grow clip">{name}</b>
        <DialogButton className="quiet" dialog={(close) => <Editor webhook={webhook} close={close} />}>
          Edit
        </DialogButton>
        <ConfirmButton verb="Delete" what={name} changes={changes} work={(mesh, options) => mesh.deleteWebhook(name, options)}>
          Its deliveries go with it, also those that have not been sent yet.
        </ConfirmButton>
      </div>
      <div>
        <code>{url}</code>
        <div className="muted">{types?.map((type) => events[type] ?? type).join(" · ") ?? "Every event"}</div>
      </div>
      <Fold summary="Deliveries">
        <Deliveries name={name} />
      </Fold>
    </div>
  );
}

function Deliveries({ name }: { name: string }) {
  const [status, setStatus] = useState<DeliveryStatus>();
  const [wanted, setWanted] = useState(pageRows);
  const query = useList("webhook.deliveries", { name, status, limit: pageRows }, (page) => page.deliveries, wanted, { everyMs: 3_000 });
  return (
    <>
      <select
        aria-label="Status"
        value={status ?? ""}
        onChange={({ target }) => setStatus((target.value || undefined) as DeliveryStatus | undefined)}
      >
        <option value="">Any status</option>
        <Options of={["pending", "failed", "delivered"]} />
      </select>
      <Loaded query={query}>
        {(deliveries) => (
          <Rows empty="There are none.">
            {deliveries.map((delivery, i) => (
              <DeliveryRow key={i} name={name} delivery={delivery} />
            ))}
          </Rows>
        )}
      </Loaded>
      {query.more && <button onClick={() => setWanted(wanted + pageRows)}>Show later ones</button>}
    </>
  );
}

function DeliveryRow({ name, delivery }: { name: string; delivery: Delivery }) {
  const { id, type, status, attempts, createdAt, nextAttemptAt, error } = delivery;
  const detail = (
    <>
      <Time at={createdAt} /> · {counted(attempts, "attempt")}
      {nextAttemptAt && (
        <>
          {" "}
          · next <Time at={nextAttemptAt} />
        </>
      )}
      {error && <div className="bad">{explain(error)}</div>}
    </>
  );
  return (
    <Row title={events[type] ?? type} detail={detail}>
      <Badge status={status} />
      <ActionButton verb="Send again" className="quiet" changes={changes} work={(mesh, options) => mesh.redeliver(name, id, options)} />
    </Row>
  );
}

function Editor({ webhook, close }: { webhook?: Webhook; close: () => void }) {
  const [secret, setSecret] = useState<string>();
  if (secret) {
    return (
      <CopyDialog title="The webhook's secret" label="Secret" text={secret} onClose={close}>
        Your server checks each request's signature with it.
      </CopyDialog>
    );
  }
  const put = async (form: FormData, mesh: Mesh, options: CallOptions) => {
    const types = form.getAll("types").map(String);
    const name = webhook?.name ?? freeName(form, await mesh.webhooks(options));
    const request = { name, url: textOf(form, "url") ?? "", types: types.length > 0 ? types : undefined };
    setSecret((await mesh.putWebhook(request, options)).secret);
  };
  return (
    <FormDialog
      title={webhook ? "Edit a webhook" : "New webhook"}
      verb="Save"
      changes={changes}
      submit={put}
      onClose={close}
      onDone={() => undefined}
    >
      <Field label="Name">
        <input name="name" required defaultValue={webhook?.name} readOnly={webhook !== undefined} {...verbatim} />
      </Field>
      <Field label="URL">
        <input name="url" type="url" required defaultValue={webhook?.url} placeholder="https://…" {...verbatim} />
      </Field>
      <fieldset>
        <legend>Send only these events</legend>
        {[...new Set([...Object.keys(events), ...(webhook?.types ?? [])])].map((type) => (
          <label key={type} className="option">
            <input type="checkbox" name="types" value={type} defaultChecked={webhook?.types?.includes(type)} />
            {events[type] ?? type}
          </label>
        ))}
        <small className="muted">With none chosen, it sends all.</small>
      </fieldset>
    </FormDialog>
  );
}
