import type { CallOptions, Environment, Mesh, Service } from "@agentmesh/client";
import { Plus } from "lucide-react";
import { useCall } from "../mesh/queries.ts";
import { parseVariables } from "../pages/variables.ts";
import { changed, useRoute } from "../route.ts";
import { WholeOutput } from "../text/output.tsx";
import { ConfirmButton, DialogButton, FormDialog } from "../ui/dialog.tsx";
import { Fold } from "../ui/fold.tsx";
import { Field, numberOf, textOf, verbatim } from "../ui/form.tsx";
import { counted } from "../ui/format.ts";
import { Badge, Empty, Loaded, Section } from "../ui/parts.tsx";
import type { PaneProps } from "./panes.tsx";

const changes = ["service.list", "port.list"];

export function ServicesPane({ environment }: PaneProps) {
  const query = useCall("service.list", { environmentId: environment.id }, { everyMs: 3_000 });
  const add = (
    <DialogButton dialog={(close) => <NewService environmentId={environment.id} close={close} />}>
      <Plus />
      New service
    </DialogButton>
  );
  return (
    <div className="sheet">
      <Section title="Services" actions={add}>
        <Loaded query={query}>
          {({ services }) =>
            services.length > 0 ? (
              services.map((service) => <ServiceCard key={service.name} environment={environment} service={service} />)
            ) : (
              <Empty>A service is a command, such as a dev server, that keeps running and comes back after a stop.</Empty>
            )
          }
        </Loaded>
      </Section>
    </div>
  );
}

function ServiceCard({ environment, service }: { environment: Environment; service: Service }) {
  const route = useRoute();
  const { name, command, port, status, restarts, exitCode } = service;
  const facts = [restarts > 0 && counted(restarts, "restart"), exitCode !== undefined && `exit status ${exitCode}`].filter(Boolean);
  return (
    <div className="card stack" role="group" aria-label={name}>
      <div className="row">
        <b className="clip">{name}</b>
        <Badge status={status} />
        <span className="muted grow">{facts.join(", ")}</span>
        {port && (
          <a className="button quiet" href={changed(route, { pane: "preview", port: String(port) })}>
            Preview port {port}
          </a>
        )}
        <ConfirmButton
          verb="Delete"
          what={name}
          changes={changes}
          work={(mesh, options) => mesh.deleteService(environment.id, name, options)}
        >
          Its command ends, and does not start again.
        </ConfirmButton>
      </div>
      <code className="said">{command}</code>
      {environment.status === "running" && (
        <Fold summary="Log">
          <ServiceLog environmentId={environment.id} name={name} />
        </Fold>
      )}
    </div>
  );
}

function ServiceLog(request: { environmentId: string; name: string }) {
  return (
    <Loaded query={useCall("service.logs", request, { everyMs: 2_000 })}>
      {({ output }) => (output ? <WholeOutput text={output} filename={`${request.name}.log`} /> : <Empty>It has printed nothing.</Empty>)}
    </Loaded>
  );
}

function NewService({ environmentId, close }: { environmentId: string; close: () => void }) {
  const put = (form: FormData, mesh: Mesh, options: CallOptions) =>
    mesh.putService(
      {
        environmentId,
        name: textOf(form, "name") ?? "",
        command: textOf(form, "command") ?? "",
        port: numberOf(form, "port"),
        cwd: textOf(form, "cwd"),
        env: parseVariables(textOf(form, "variables")),
      },
      options,
    );
  return (
    <FormDialog title="New service" verb="Start" changes={changes} submit={put} onClose={close}>
      <Field label="Name" hint="It replaces a service of the same name.">
        <input name="name" required placeholder="web" {...verbatim} />
      </Field>
      <Field label="Command">
        <input name="command" className="mono" required placeholder='npm run dev -- --port "$PORT"' {...verbatim} />
      </Field>
      <div className="pair">
        <Field label="Port" hint="The command gets it as $PORT.">
          <input name="port" type="number" min={1} max={65535} />
        </Field>
        <Field label="Folder">
          <input name="cwd" {...verbatim} />
        </Field>
      </div>
      <Field label="Variables" hint="One NAME=value on each line">
        <textarea name="variables" className="mono" rows={2} {...verbatim} />
      </Field>
    </FormDialog>
  );
}
