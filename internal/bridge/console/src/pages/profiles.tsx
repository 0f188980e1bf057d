import type { CallOptions, Mesh, Profile, ProfileModel } from "@agentmesh/client";
import { Plus } from "lucide-react";
import { useCall } from "../mesh/queries.ts";
import { ConfirmButton, Dialog, DialogButton, FormDialog } from "../ui/dialog.tsx";
import { Field, freeName, Options, textOf, unlessEmpty, verbatim } from "../ui/form.tsx";
import { Loaded, Page, Row, Rows, Time } from "../ui/parts.tsx";

const changes = ["profile.list"];
const agents = ["opencode", "claude-code", "codex", "gemini"];
const efforts = ["none", "minimal", "low", "medium", "high", "xhigh"];

export function ProfilesPage() {
  const query = useCall("profile.list", {}, { everyMs: 10_000 });
  const create = (close: () => void) => <Editor profile={{}} close={close} />;
  return (
    <Page
      title="Profiles"
      actions={
        <DialogButton className="primary" aria-keyshortcuts="n" dialog={create}>
          <Plus />
          New profile
        </DialogButton>
      }
    >
      <Loaded query={query}>
        {({ profiles }) => (
          <Rows empty="No profiles yet. A profile holds an agent's model, instructions and permissions, for any number of environments.">
            {profiles.map(({ name, updatedAt }) => (
              <Row
                key={name}
                title={name}
                detail={
                  <>
                    Changed <Time at={updatedAt} />
                  </>
                }
              >
                <DialogButton className="quiet" dialog={(close) => <Edit name={name} close={close} />}>
                  Edit
                </DialogButton>
                <ConfirmButton
                  verb="Delete"
                  what={name}
                  changes={changes}
                  work={(mesh, options) => mesh.call("profile.delete", { name }, options)}
                >
                  New environments can no longer name it.
                </ConfirmButton>
              </Row>
            ))}
          </Rows>
        )}
      </Loaded>
    </Page>
  );
}

function Edit({ name, close }: { name: string; close: () => void }) {
  const query = useCall("profile.get", { name });
  // A copy from an earlier look would put back what has been changed since.
  if (query.data && query.isFetchedAfterMount) return <Editor name={name} profile={query.data.profile ?? {}} close={close} />;
  return (
    <Dialog title="Edit a profile" onClose={close}>
      <Loaded query={{ ...query, data: undefined }}>{() => null}</Loaded>
    </Dialog>
  );
}

/** The members that have a field of their own are taken out of a profile's JSON, and put back when it is saved. */
function withFields(profile: Profile, form: FormData): Profile {
  const reasoningEffort = textOf(form, "effort") as ProfileModel["reasoningEffort"];
  const typed = <Members extends object>(members: Members) => JSON.parse(JSON.stringify(members)) as Members;
  return {
    ...profile,
    ...typed({ harness: textOf(form, "harness") as Profile["harness"] }),
    model: unlessEmpty({ ...profile.model, ...typed({ default: textOf(form, "model"), reasoningEffort }) }),
    prompt: unlessEmpty({
      ...profile.prompt,
      ...typed({
        instructions: unlessEmpty(
          form
            .getAll("instructions")
            .map((text) => String(text).trim())
            .filter(Boolean),
        ),
      }),
    }),
  };
}

function withoutFields(profile: Profile): Profile {
  const model = unlessEmpty({ ...profile.model, default: undefined, reasoningEffort: undefined });
  return { ...profile, harness: undefined, model, prompt: unlessEmpty({ ...profile.prompt, instructions: undefined }) };
}

function parseRest(text = "{}"): Profile {
  try {
    const value: unknown = JSON.parse(text);
    if (typeof value === "object" && value !== null && !Array.isArray(value)) return value;
  } catch (cause) {
    throw new Error(`The other members are not JSON: ${(cause as Error).message}`, { cause });
  }
  throw new Error("The other members must be a JSON object, in braces.");
}

function Editor({ name, profile, close }: { name?: string; profile: Profile; close: () => void }) {
  const put = async (form: FormData, mesh: Mesh, options: CallOptions) =>
    mesh.call(
      "profile.put",
      {
        name: name ?? freeName(form, (await mesh.call("profile.list", {}, options)).profiles),
        profile: withFields(parseRest(textOf(form, "rest")), form),
      },
      options,
    );
  const rest = unlessEmpty(withoutFields(profile));
  const choice = (field: string, value: string | undefined, usual: string[], none: string) => (
    <select name={field} defaultValue={value}>
      <option value="">{none}</option>
      <Options of={[...new Set([...usual, ...(value ? [value] : [])])]} />
    </select>
  );
  const instructions = profile.prompt?.instructions?.length ? profile.prompt.instructions : [""];
  return (
    <FormDialog title={name ? "Edit a profile" : "New profile"} verb="Save" changes={changes} submit={put} onClose={close}>
      <div className="pair">
        <Field label="Name">
          <input name="name" required defaultValue={name} readOnly={name !== undefined} {...verbatim} />
        </Field>
        <Field label="Agent">{choice("harness", profile.harness, agents, "Any")}</Field>
      </div>
      <div className="pair">
        <Field label="Model">
          <input name="model" defaultValue={profile.model?.default} placeholder="anthropic/claude-sonnet-4-5" {...verbatim} />
        </Field>
        <Field label="Reasoning effort">{choice("effort", profile.model?.reasoningEffort, efforts, "The agent's own")}</Field>
      </div>
      {instructions.map((text, i) => (
        <Field key={i} label={i === 0 ? "Instructions" : "More instructions"}>
          <textarea name="instructions" rows={3} defaultValue={text} />
        </Field>
      ))}
      <details open={rest !== undefined}>
        <summary>Permissions, tools, MCP servers and files</summary>
        <Field label="Other members, as JSON">
          <textarea
            name="rest"
            className="mono"
            rows={6}
            defaultValue={rest && JSON.stringify(rest, null, 2)}
            placeholder='{"permissions": {"edit": "allow"}}'
            {...verbatim}
          />
        </Field>
      </details>
    </FormDialog>
  );
}
