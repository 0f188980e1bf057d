import { useState, type SubmitEvent } from "react";
import { useStored } from "../storage.ts";
import { Field, textOf } from "../ui/form.tsx";
import { Card, Problem } from "../ui/parts.tsx";
import { leaveLink, offerToken, tenantToken } from "./tokens.ts";

export function SignIn({ complaint, onSubmit }: { complaint: string | undefined; onSubmit: () => void }) {
  const [blank, setBlank] = useState(false);
  const submit = (event: SubmitEvent<HTMLFormElement>) => {
    event.preventDefault();
    const token = textOf(new FormData(event.currentTarget), "token");
    setBlank(!token);
    if (!token) return;
    onSubmit();
    offerToken(token);
  };
  return (
    <Card title="Sign in">
      <form className="stack" onSubmit={submit}>
        <p className="muted">
          Open the link that <code>agentmesh dev</code> prints, or paste a tenant's token. It stays in this browser until you sign out.
        </p>
        <Field label="Token">
          <input name="token" type="password" autoComplete="off" autoFocus />
        </Field>
        <Problem error={blank ? "Paste a token first." : complaint} />
        <button className="primary">Sign in</button>
      </form>
    </Card>
  );
}

/** Stands in for a shared page whose token the bridge refuses. */
export function DeadLink({ expired }: { expired: boolean }) {
  const signedIn = useStored(tenantToken) !== undefined;
  return (
    <Card title={expired ? "This link has expired" : "This link does not work"}>
      <p>{!expired && "It may have been revoked, or cut short when it was copied. "}Ask whoever shared it for a new one.</p>
      <button onClick={leaveLink}>{signedIn ? "Open it with your own sign-in" : "Sign in with a token"}</button>
    </Card>
  );
}
