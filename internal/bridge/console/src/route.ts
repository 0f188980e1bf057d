// The console's addresses. They lie in the URL's fragment, which no server sees.
import { useMemo, useSyncExternalStore } from "react";

export interface Route {
  /** The path's segments, such as `["environments", "env_1"]`. */
  path: string[];
  query: URLSearchParams;
}

/** Parameters for an address. Those that are undefined or empty are left out. */
type Query = Record<string, string | undefined>;

export function parseRoute(hash: string): Route {
  const [, path = "", query = ""] = /^#?([^?]*)\??(.*)$/s.exec(hash) ?? [];
  return { path: path.split("/").filter(Boolean), query: new URLSearchParams(query) };
}

export function href(path: string[], query: Query = {}): string {
  const search = new URLSearchParams(Object.entries(query).flatMap(([name, value]) => (value ? [[name, value]] : []))).toString();
  return `#/${path.map(encodeURIComponent).join("/")}${search && `?${search}`}`;
}

export const environmentHref = (environmentId: string, query?: Query) => href(["environments", environmentId], query);
export const turnHref = (runId: string) => href(["turns", runId]);

/** Returns the address of a route with some of its parameters changed. */
export function changed({ path, query }: Route, changes: Query): string {
  return href(path, { ...Object.fromEntries(query), ...changes });
}

/** Returns the address of a pane of an environment. On that environment's own page, the session and the other panes stay as they are. */
export function paneHref(route: Route, environmentId: string, query: Query): string {
  return route.path[1] === environmentId ? changed(route, query) : environmentHref(environmentId, query);
}

export function onNavigation(listener: () => void): () => void {
  addEventListener("hashchange", listener);
  return () => removeEventListener("hashchange", listener);
}

export function useRoute(): Route {
  const hash = useSyncExternalStore(onNavigation, () => location.hash);
  return useMemo(() => parseRoute(hash), [hash]);
}

export function navigate(address: string): void {
  location.hash = address;
}

/** Changes parameters of the present address, and leaves no entry in the history. */
export function replaceQuery(changes: Query): void {
  history.replaceState(null, "", changed(parseRoute(location.hash), changes));
  dispatchEvent(new Event("hashchange"));
}
