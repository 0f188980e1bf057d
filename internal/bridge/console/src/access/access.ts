// What a token allows. The bridge decides that; the console only leaves out the controls that would be refused.

export interface Access {
  /** The token is the tenant's own, and not that of a shared link. */
  owner: boolean;
  /** It may stop turns and answer their requests and, unless it is for one turn, start and undo them. */
  control: boolean;
  runId?: string;
  environmentId?: string;
}

interface Claims {
  access?: string;
  runId?: string;
  environmentId?: string;
}

export function accessOf(token: string): Access {
  const { access, runId, environmentId } = claimsOf(token);
  const control = access === "control";
  if (runId) return { owner: false, control, runId };
  if (environmentId) return { owner: false, control, environmentId };
  return { owner: true, control: true };
}

/** A scoped token is a JWT. Any other has no claims. */
function claimsOf(token: string): Claims {
  try {
    return { ...(JSON.parse(atob((token.split(".")[1] ?? "").replaceAll("-", "+").replaceAll("_", "/"))) as Claims) };
  } catch {
    return {};
  }
}

/** Returns the path of the page that a token is for. */
export function homeOf({ runId, environmentId }: Access): string[] {
  if (runId) return ["turns", runId];
  return environmentId ? ["environments", environmentId] : [];
}

export function canStartTurns(access: Access, environmentId: string): boolean {
  return access.owner || (access.control && access.environmentId === environmentId);
}
