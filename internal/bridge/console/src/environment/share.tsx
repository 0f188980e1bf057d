import type { CallOptions, CreateTokenReply, Mesh } from "@agentmesh/client";
import { Share2 } from "lucide-react";
import { useState } from "react";
import { href } from "../route.ts";
import { CopyDialog, DialogButton, FormDialog } from "../ui/dialog.tsx";
import { Field, numberOf, Options } from "../ui/form.tsx";
import { dayMs, hourMs } from "../ui/format.ts";
import { Time } from "../ui/parts.tsx";

interface Props {
  scope: { environmentId: string } | { runId: string };
  /** The session at which the link opens. */
  sessionId?: string | undefined;
}

export function ShareButton(props: Props) {
  return (
    <DialogButton dialog={(close) => <Share {...props} close={close} />}>
      <Share2 />
      Share
    </DialogButton>
  );
}

function Share({ scope, sessionId, close }: Props & { close: () => void }) {
  const [issued, setIssued] = useState<CreateTokenReply>();
  const oneTurn = "runId" in scope;
  if (issued) {
    const path = oneTurn ? ["turns", scope.runId] : ["environments", scope.environmentId];
    const link = new URL(href(path, { session: sessionId, token: issued.token }), location.href).href;
    return (
      <CopyDialog title="Your link" label="Link" text={link} onClose={close}>
        It works for anybody who has it, and ends <Time at={issued.expiresAt} />.
      </CopyDialog>
    );
  }
  const issue = async (form: FormData, mesh: Mesh, options: CallOptions) =>
    setIssued(
      await mesh.call(
        "token.create",
        { ...scope, access: form.has("control") ? "control" : "read", ttlMs: numberOf(form, "ttlMs") },
        options,
      ),
    );
  return (
    <FormDialog
      title={oneTurn ? "Share this turn" : "Share this environment"}
      verb="Make a link"
      submit={issue}
      onClose={close}
      onDone={() => undefined}
    >
      <p>{oneTurn ? "The link shows this turn." : "The link shows the conversations of all its sessions."}</p>
      <label className="option">
        <input type="checkbox" name="control" />
        <span>
          Let them take part
          <br />
          <small className="muted">
            {oneTurn ? "They can answer the agent, and stop it." : "They can run code in the sandbox, and so read its secrets."}
          </small>
        </span>
      </label>
      <Field label="It lasts for">
        <select name="ttlMs">
          <Options of={{ [hourMs]: "1 hour", [8 * hourMs]: "8 hours", [dayMs]: "24 hours" }} />
        </select>
      </Field>
    </FormDialog>
  );
}
