// The token with which the console is signed in, and the sign-out that reaches every tab.
import { newKey } from "./dom.ts";

const tokenKey = "agentmesh.token";
/** Its value changes at each sign-out. A tab keeps the last that it has acted on. */
const signOutKey = "agentmesh.signOut";

/**
 * Stores a token. A scoped one, which is a JWT, is kept for this tab only, so that opening a shared link does not
 * replace the token of the other tabs.
 */
export function keepToken(token: string): void {
  noticeSignOut();
  sessionStorage.removeItem(tokenKey);
  (token.split(".").length === 3 ? sessionStorage : localStorage).setItem(tokenKey, token);
}

export function currentToken(): string | null {
  noticeSignOut();
  return sessionStorage.getItem(tokenKey) ?? localStorage.getItem(tokenKey);
}

/** Drops the current token, which the bridge has refused. */
export function forgetToken(): void {
  (sessionStorage.getItem(tokenKey) ? sessionStorage : localStorage).removeItem(tokenKey);
}

export function signOutEverywhere(): void {
  localStorage.removeItem(tokenKey);
  localStorage.setItem(signOutKey, newKey());
}

/** Calls back after a sign-out in another tab, also one that happened while the browser kept this page in its history. */
export function onSignOutElsewhere(callback: () => void): void {
  const check = () => noticeSignOut() && callback();
  addEventListener("storage", check);
  addEventListener("pageshow", check);
}

/** Drops this tab's own token if there has been a sign-out since the last look, and reports whether there has. */
function noticeSignOut(): boolean {
  const last = localStorage.getItem(signOutKey);
  if (last === null || last === sessionStorage.getItem(signOutKey)) return false;
  sessionStorage.setItem(signOutKey, last);
  sessionStorage.removeItem(tokenKey);
  return true;
}
