// The tokens that the browser keeps. The tenant's is shared by all tabs. One that came with a link, or was typed in, belongs
// to its tab, and replaces the tenant's only once the bridge has accepted it as a tenant's.
import { href, parseRoute, type Route } from "../route.ts";
import { ofTab, onStorageChange, shared, unsent } from "../storage.ts";
import { newKey } from "../ui/format.ts";
import { accessOf, homeOf } from "./access.ts";

const tokenKey = "token";
/** Its value changes at each sign-out. A tab keeps the last that it has acted on. */
const signOutKey = "signOut";

/** Takes a token out of the address and the history, and keeps it. */
export function takeLinkToken(): void {
  const [parameter, encoded] = /(?<=[#?&])token=([^&?]*)/.exec(location.hash) ?? [];
  if (!parameter) return;
  // A plus sign in a token is itself, and not a space.
  const token = new URLSearchParams(`token=${encoded?.replaceAll("+", "%2B")}`).get("token")?.trim();
  const { path, query } = parseRoute(location.hash.replace(parameter, "").replace(/^#&/, "#?"));
  history.replaceState(null, "", href(path.length > 0 ? path : homeOf(accessOf(token ?? "")), Object.fromEntries(query)));
  if (token) offerToken(token);
}

export const offerToken = (token: string) => ofTab.set(tokenKey, token);
export const leaveLink = () => ofTab.set(tokenKey, undefined);
export const tenantToken = () => shared.get(tokenKey);

/** Returns the token for a page. Somebody who is signed in uses a link's token only on the page that it is for. */
export function tokenFor({ path }: Route): string | undefined {
  const [offered, tenants] = [ofTab.get(tokenKey), tenantToken()];
  if (!offered || !tenants) return offered ?? tenants;
  const access = accessOf(offered);
  return access.owner || homeOf(access).join() === path.join() ? offered : tenants;
}

/** Records that the bridge has accepted a token. */
export function acceptToken(token: string): void {
  if (!accessOf(token).owner || ofTab.get(tokenKey) !== token) return;
  shared.set(tokenKey, token);
  ofTab.set(tokenKey, undefined);
}

/** Drops a token that the bridge has refused, and no other. */
export function forgetToken(token: string): void {
  for (const store of [ofTab, shared]) if (store.get(tokenKey) === token) store.set(tokenKey, undefined);
}

export function signOutEverywhere(): void {
  for (const key of [tokenKey, ...shared.keys(unsent)]) shared.set(key, undefined);
  shared.set(signOutKey, newKey());
}

/** Drops this tab's own token if there has been a sign-out since the last look. */
function noticeSignOut(): void {
  const last = shared.get(signOutKey);
  if (last === undefined || last === ofTab.get(signOutKey)) return;
  ofTab.set(signOutKey, last);
  leaveLink();
}

noticeSignOut();
onStorageChange(noticeSignOut);
