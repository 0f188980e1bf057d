import type { Mesh } from "@agentmesh/client";
import { Plus } from "lucide-react";
import { useCall } from "../mesh/queries.ts";
import { ConfirmButton, DialogButton, FormDialog } from "../ui/dialog.tsx";
import { Field, textOf, verbatim } from "../ui/form.tsx";
import { Loaded, Page, Row, Rows, Time } from "../ui/parts.tsx";

const changes = ["secret.list"];

export function SecretsPage() {
  const query = useCall("secret.list", {}, { everyMs: 10_000 });
  const taken = query.data?.secrets.map(({ name }) => name) ?? [];
  return (
    <Page
      title="Secrets"
      actions={
        <DialogButton className="primary" aria-keyshortcuts="n" dialog={(close) => <Editor taken={taken} close={close} />}>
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
                <DialogButton className="quiet" dialog={(close) => <Editor name={name} taken={[]} close={close} />}>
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

/** Returns the name in a form. It refuses one that is taken, because a put would replace what has it. */
export function freeName(form: FormData, taken: string[]): string {
  const name = textOf(form, "name") ?? "";
  if (taken.includes(name)) throw new Error("That name is taken. Choose another, or change the one in the list.");
  return name;
}

function Editor({ name, taken, close }: { name?: string; taken: string[]; close: () => void }) {
  const put = (form: FormData, mesh: Mesh, options: object) =>
    mesh.call("secret.put", { name: freeName(form, taken), value: (textOf(form, "value") ?? "").replaceAll("\r\n", "\n") }, options);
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
