import type { MeshError } from "@agentmesh/client";
import { useCallback, useState } from "react";
import { App } from "../app.tsx";
import { MeshProvider } from "../mesh/provider.tsx";
import { useRoute } from "../route.ts";
import { useStored } from "../storage.ts";
import { Frame } from "../ui/frame.tsx";
import { notify } from "../ui/notices.tsx";
import { accessOf } from "./access.ts";
import { DeadLink, SignIn } from "./sign-in.tsx";
import { forgetToken, tenantToken, tokenFor } from "./tokens.ts";

/** A scoped token begins like this. One that has been cut short has no claims, and so is tried as a tenant's. */
const complaintAbout = (token: string) =>
  token.startsWith("eyJ")
    ? "This link does not work. It may have been cut short when it was copied."
    : "The bridge does not know that token.";

/** Shows the console to somebody whose token the bridge accepts, and tells anybody else what to do. */
export function Gate() {
  const route = useRoute();
  const token = useStored(() => tokenFor(route));
  const [refusal, setRefusal] = useState<{ token: string; expired: boolean }>();

  const refuse = useCallback((refused: string, error: MeshError) => {
    setRefusal({ token: refused, expired: error.details.reason === "token_expired" });
    if (!accessOf(refused).owner) return;
    forgetToken(refused);
    if (tenantToken()) notify("The bridge does not know the token in that link. You are still signed in as before.");
  }, []);

  if (!token) {
    return (
      <Frame>
        <SignIn
          complaint={refusal && accessOf(refusal.token).owner ? complaintAbout(refusal.token) : undefined}
          onSubmit={() => setRefusal(undefined)}
        />
      </Frame>
    );
  }
  if (token === refusal?.token && !accessOf(token).owner)
    return (
      <Frame>
        <DeadLink expired={refusal.expired} />
      </Frame>
    );
  return (
    <MeshProvider key={token} token={token} onRefusal={refuse}>
      <App />
    </MeshProvider>
  );
}
