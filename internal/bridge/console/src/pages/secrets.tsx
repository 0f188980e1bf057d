import type { CallOptions, Mesh } from "@agentmesh/client";
import { Plus } from "lucide-react";
import { useCall } from "../mesh/queries.ts";
import { ConfirmButton, DialogButton, FormDialog } from "../ui/dialog.tsx";
import { Field, freeName, textOf, verbatim } from "../ui/form.tsx";
import { Loaded, Page, Row, Rows, Time } from "../ui/parts.tsx";

const changes = ["secret.list"];

export function SecretsPage() {
  const query = useCall("secret.list", {}, { everyMs: 10_000 });
  return (
    <Page
      title="Secrets"
      actions={
        <DialogButton className="primary" aria-keyshortcuts="n" dialog={(close) => <Editor close={close} />}>
          <Plus />
          New secret
        </DialogButton>
      }
    >
      <Loaded query={query}>
        {({ secrets }) => (
          <Rows empty="No secrets yet. Store a model's key here, under a name such as ANTHROPIC_API_KEY.">
            {secrets.map(({ name, updatedAt }) => (
              <Row
                key={name}
                title={<code>{name}</code>}
                detail={
                  <>
                    Changed <Time at={updatedAt} />
                  </>
                }
              >
                <DialogButton className="quiet" dialog={(close) => <Editor name={name} close={close} />}>
                  Replace
                </DialogButton>
                <ConfirmButton
                  verb="Delete"
                  what={name}
                  changes={changes}
                  work={(mesh, options) => mesh.call("secret.delete", { name }, options)}
                >
                  Its value cannot be brought back. A sandbox that runs keeps it until it stops.
                </ConfirmButton>
              </Row>
            ))}
          </Rows>
        )}
      </Loaded>
    </Page>
  );
}

function Editor({ name, close }: { name?: string; close: () => void }) {
  const put = async (form: FormData, mesh: Mesh, options: CallOptions) =>
    mesh.call(
      "secret.put",
      {
        name: name ?? freeName(form, (await mesh.call("secret.list", {}, options)).secrets),
        value: (textOf(form, "value") ?? "").replaceAll("\r\n", "\n"),
      },
      options,
    );
  return (
    <FormDialog title={name ? "Replace a secret" : "New secret"} verb="Save" changes={changes} submit={put} onClose={close}>
      <Field label="Name">
        <input name="name" className="mono" required defaultValue={name} readOnly={name !== undefined} {...verbatim} />
      </Field>
      <Field label="Value" hint="Space around it is dropped. Nobody can read it here again.">
        <textarea name="value" className="mono concealed" rows={2} required {...verbatim} />
      </Field>
    </FormDialog>
  );
}
