import type { CallOptions, CreateRequest, EgressMode, Mesh, Provider, StoredCheckpoint } from "@agentmesh/client";
import { Plus } from "lucide-react";
import { useState } from "react";
import { BudgetFields, budgetIn } from "../environment/budget.tsx";
import { lifetimes } from "../environment/settings.tsx";
import { useCall, useProviders } from "../mesh/queries.ts";
import { environmentHref, navigate } from "../route.ts";
import { DialogButton, FormDialog } from "../ui/dialog.tsx";
import { Field, numberOf, Options, textOf, unlessEmpty, verbatim } from "../ui/form.tsx";
import { hourMs, minuteMs, newKey } from "../ui/format.ts";
import { notify } from "../ui/notices.tsx";
import { checkpointName, useCheckpoints } from "./checkpoints.tsx";
import { parseVariables } from "./variables.ts";

export function CreateButton() {
  return (
    <DialogButton className="primary" aria-keyshortcuts="n" dialog={(close) => <Create close={close} />}>
      <Plus />
      New environment
    </DialogButton>
  );
}

function requestIn(form: FormData, ownKey: string, templates: StoredCheckpoint[]): CreateRequest {
  const text = (name: string) => textOf(form, name);
  const number = (name: string) => numberOf(form, name);
  const model = unlessEmpty({ model: text("model"), baseUrl: text("modelUrl"), apiKeyEnv: text("modelSecret") });
  const secrets = form.getAll("secrets").map(String);
  const mode = text("egress") as EgressMode | undefined;
  return {
    provider: text("provider"),
    ttlMs: number("ttlMs"),
    idleMs: number("idleMs"),
    budget: unlessEmpty(budgetIn(form)),
    wait: false,
    input: {
      idempotencyKey: text("key") ?? ownKey,
      name: text("name"),
      backend: text("backend"),
      profile: text("profile"),
      providerOptions: model && { backend: { model } },
      env: parseVariables(String(form.get("variables") ?? "")),
      secrets: secrets.length > 0 ? secrets : undefined,
      egress: mode && {
        mode,
        allowDomains: text("domains")
          ?.split(/[\s,;]+/)
          .filter(Boolean),
      },
      resources: unlessEmpty({ cpu: number("cpu"), memoryMb: number("memoryMb"), diskMb: number("diskMb") }),
      workspace: unlessEmpty({
        repoUrl: text("repoUrl"),
        gitRef: text("gitRef"),
        checkpoint: templates.find(({ checkpoint }) => checkpoint.checkpointId === text("template"))?.checkpoint,
        providerOptions: unlessEmpty({ gitSecret: text("gitSecret"), setup: text("setup") }),
      }),
    },
  };
}

/** A provider with a worker comes first, and among those `local`. */
const rank = ({ workers, name }: Provider) => 2 * Number(workers > 0) + Number(name === "local");

function Create({ close }: { close: () => void }) {
  const providers = useProviders().data?.providers.toSorted((a, b) => rank(b) - rank(a)) ?? [];
  const profiles = useCall("profile.list", {}).data?.profiles.map(({ name }) => name) ?? [];
  const secrets = useCall("secret.list", {}).data?.secrets.map(({ name }) => name) ?? [];
  const templates = useCheckpoints().data?.filter(({ status, snapshotId }) => status === "ready" && snapshotId) ?? [];
  // One key for the dialog, so that a second press after a lost reply makes no second sandbox.
  const [ownKey] = useState(() => `console-${newKey(6)}`);
  const [chosen, setChosen] = useState({ provider: "", backend: "" });
  const provider = providers.find(({ name }) => name === chosen.provider) ?? providers[0];
  const backend = provider?.backends.find((name) => name === chosen.backend) ?? provider?.backends[0];
  const agent = backend !== undefined && backend !== "shell";

  const create = async (form: FormData, mesh: Mesh, options: CallOptions) => {
    const { environment, creation } = await mesh.create(requestIn(form, ownKey, templates), options);
    if (creation === "replayed" && textOf(form, "key")) notify("An environment with that key already exists. This is it.");
    navigate(environmentHref(environment.id));
  };
  const secretChoice = (name: string, none: string) => (
    <select name={name}>
      <option value="">{none}</option>
      <Options of={secrets} />
    </select>
  );
  return (
    <FormDialog title="New environment" verb="Create" submit={create} onClose={close}>
      <Field label="Name">
        <input name="name" autoComplete="off" />
      </Field>
      <div className="pair">
        <Field label="Agent">
          <select name="backend" value={backend} onChange={({ target }) => setChosen({ ...chosen, backend: target.value })}>
            <Options of={provider?.backends ?? []} />
          </select>
        </Field>
        <Field label="Provider">
          <select name="provider" value={provider?.name} onChange={({ target }) => setChosen({ ...chosen, provider: target.value })}>
            <Options of={providers.map(({ name }) => name)} />
          </select>
        </Field>
      </div>
      {agent && (
        <div className="pair">
          <Field label="Model" hint="Its key is a secret, such as ANTHROPIC_API_KEY.">
            <input name="model" placeholder="anthropic/claude-sonnet-4-5" {...verbatim} />
          </Field>
          {profiles.length > 0 && (
            <Field label="Profile">
              <select name="profile">
                <option value="">None</option>
                <Options of={profiles} />
              </select>
            </Field>
          )}
        </div>
      )}
      <div className="pair">
        <Field label="Repository">
          <input name="repoUrl" placeholder="https://…" {...verbatim} />
        </Field>
        <Field label="Lifetime" hint="Usually it lasts until you destroy it.">
          <select name="ttlMs">
            <option value="">The usual</option>
            <Options of={lifetimes} />
          </select>
        </Field>
      </div>
      <Field label="Variables" hint="One NAME=value on each line, as in a .env file">
        <textarea name="variables" className="mono" rows={2} {...verbatim} />
      </Field>
      {secrets.length > 0 && (
        <fieldset className="row">
          <legend>Secrets that its commands can read</legend>
          {secrets.map((name) => (
            <label key={name} className="option">
              <input type="checkbox" name="secrets" value={name} />
              <code>{name}</code>
            </label>
          ))}
        </fieldset>
      )}
      <details>
        <summary>More settings</summary>
        <div className="stack">
          <div className="pair">
            <Field label="Key" hint="The CLI and programs find it by this.">
              <input name="key" placeholder={ownKey} {...verbatim} />
            </Field>
            <Field label="Stop without use after">
              <select name="idleMs">
                <option value="">The usual time</option>
                <Options of={{ [5 * minuteMs]: "5 minutes", [15 * minuteMs]: "15 minutes", [4 * hourMs]: "4 hours" }} />
              </select>
            </Field>
          </div>
          <div className="pair">
            <Field label="Branch, tag or commit">
              <input name="gitRef" {...verbatim} />
            </Field>
            <Field label="Secret for the clone">{secretChoice("gitSecret", "None")}</Field>
          </div>
          {templates.length > 0 && (
            <Field label="Start from a checkpoint">
              <select name="template">
                <option value="">None</option>
                <Options
                  of={Object.fromEntries(templates.map((template) => [template.checkpoint.checkpointId, checkpointName(template)]))}
                />
              </select>
            </Field>
          )}
          <Field label="Set-up command">
            <input name="setup" className="mono" placeholder="npm ci" {...verbatim} />
          </Field>
          <NetworkFields modes={provider?.capabilities.create?.egress ?? []} />
          {agent && (
            <div className="pair">
              <Field label="Endpoint of the model">
                <input name="modelUrl" placeholder="Its provider's own" {...verbatim} />
              </Field>
              <Field label="Secret for the model">{secretChoice("modelSecret", "Its provider's usual one")}</Field>
            </div>
          )}
          {agent && <BudgetFields />}
          <div className="pair">
            <Field label="CPUs">
              <input name="cpu" type="number" min={0} step="any" />
            </Field>
            <Field label="Memory, in MB">
              <input name="memoryMb" type="number" min={1} />
            </Field>
            <Field label="Disk, in MB">
              <input name="diskMb" type="number" min={1} />
            </Field>
          </div>
        </div>
      </details>
    </FormDialog>
  );
}

function NetworkFields({ modes }: { modes: EgressMode[] }) {
  const [mode, setMode] = useState("");
  if (modes.length === 0) return null;
  return (
    <div className="pair">
      <Field label="Network">
        <select name="egress" value={mode} onChange={({ target }) => setMode(target.value)}>
          <option value="">The usual policy</option>
          <Options of={modes} />
        </select>
      </Field>
      {mode === "strict" && (
        <Field label="Hosts that it may reach">
          <input name="domains" placeholder="github.com, example.org" {...verbatim} />
        </Field>
      )}
    </div>
  );
}
