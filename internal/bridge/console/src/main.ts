import { Mesh, MeshError } from "@agentmesh/client";
import { button, explain, fill, form, h, type Child, type Page } from "./dom.ts";
import { environmentPage } from "./environment.ts";
import { environmentsPage } from "./environments.ts";
import { notice } from "./notice.ts";
import { overviewPage } from "./overview.ts";
import { currentToken, forgetToken, keepToken, onSignOutElsewhere, signOutEverywhere } from "./session.ts";
import { terminalPage } from "./terminal.ts";
import { turnPage } from "./turn.ts";

const themeKey = "agentmesh.theme";

const routes: [RegExp, (page: Page, id: string, innerId: string) => Promise<void>][] = [
  [/^\/?$/, overviewPage],
  [/^\/environments\/?$/, environmentsPage],
  [/^\/environments\/([\w-]+)$/, environmentPage],
  [/^\/environments\/([\w-]+)\/terminals\/([\w-]+)$/, terminalPage],
  [/^\/turns\/([\w-]+)$/, turnPage],
];

const main = h("main", { tabindex: "-1" });
const offline = h("p", { class: "offline", role: "alert", hidden: "" }, "The mesh is not answering. Reconnecting…");
const links = { overview: h("a", { href: "#/" }, "Overview"), environments: h("a", { href: "#/environments" }, "Environments") };
const nav = h("nav", {}, links.overview, links.environments);
const signOut = button("Sign out", "quiet", () => {
  signOutEverywhere();
  void navigate();
});
let leave = new AbortController();

function signIn(token: string): void {
  if (token) keepToken(token);
  void navigate();
}

function show(title: string, ...content: Child[]): void {
  document.title = `${title} · agentmesh`;
  fill(main, ...content);
}

function showSignIn(complaint?: string): void {
  const token = h("input", { type: "password", required: "", autocomplete: "off" });
  const hint = h(
    "p", "muted",
    "Open the link that ", h("code", {}, "agentmesh dev"),
    " prints, or paste a tenant's token. It stays in this browser until you sign out.",
  );
  const submit = h("button", "primary", "Sign in");
  const fields = form(async () => signIn(token.value.trim()), h("h1", {}, "Sign in"), hint, h("label", {}, "Token", token), submit);
  show("Sign in", h("div", "card stack narrow", fields, complaint && h("p", { class: "problem", role: "alert" }, complaint)));
  nav.hidden = signOut.hidden = true;
  token.focus();
}

function showFailure(error: unknown): void {
  const code = error instanceof MeshError ? error.code : undefined;
  if (code === "unauthenticated") {
    forgetToken();
    const expired = (error as MeshError).details.reason === "token_expired";
    return showSignIn(expired ? "The token has expired." : "The bridge does not know that token.");
  }
  const titles: Record<string, string> = {
    not_found: "Not found",
    gone: "It has ended",
    permission_denied: "This token cannot show that",
    cursor_expired: "The log is no longer kept",
  };
  const title = titles[code ?? ""] ?? "Something went wrong";
  const ways = h("div", "row", button("Try again", "", navigate), h("a", { href: "#/environments" }, "All environments"));
  show(title, h("div", "card stack narrow", h("h1", {}, title), h("p", { role: "alert" }, explain(error)), ways));
}

/** Returns the path in the URL's fragment. A token there, which no server has seen, is stored and taken out of the history. */
function takePath(): string {
  const [, path = "", token] = /^#?(.*?)(?:\??token=([^&]*))?$/.exec(location.hash) ?? [];
  if (token) {
    keepToken(token);
    history.replaceState(null, "", `#${path || "/"}`);
  }
  return path;
}

async function navigate(): Promise<void> {
  leave.abort();
  const controller = new AbortController();
  leave = controller;
  const path = takePath(); // This comes first, because the path may bring a token.
  const token = currentToken();
  offline.hidden = true;
  if (!token) return showSignIn();
  nav.hidden = signOut.hidden = false;
  const section = path.length > 1 ? links.environments : links.overview;
  for (const link of Object.values(links)) link.ariaCurrent = link === section ? "page" : null;
  show("Loading", h("p", "empty", "Loading…"));
  main.focus({ preventScroll: true });
  scrollTo(0, 0);

  const mesh = new Mesh({ url: ".", token, retryForMs: Infinity, onConnection: (connected) => (offline.hidden = connected) });
  try {
    const [pattern, open] = routes.find(([each]) => each.test(path)) ?? [];
    if (!open) throw new MeshError({ code: "not_found", message: "The console has no such page.", retryable: false });
    const [, id = "", innerId = ""] = pattern?.exec(path) ?? [];
    await open({ mesh, signal: controller.signal, show }, id, innerId);
  } catch (error) {
    if (controller.signal.aborted) return;
    controller.abort();
    showFailure(error);
  }
}

function switchTheme(): void {
  const { dataset } = document.documentElement;
  const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (dataset.theme ?? preferred) === "dark" ? "light" : "dark";
  dataset.theme = next;
  localStorage.setItem(themeKey, next);
}

function pressShortcut(event: KeyboardEvent): void {
  const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const target = [...main.querySelectorAll<HTMLElement>("[aria-keyshortcuts]")].find((each) => each.ariaKeyShortcuts === event.key);
  if (!target || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  target.focus();
  target.click();
}

const theme = localStorage.getItem(themeKey);
if (theme) document.documentElement.dataset.theme = theme;
const brand = h("a", { class: "brand", href: "#/" }, h("img", { src: "icon.svg", alt: "", width: "20", height: "20" }), "agentmesh");
const header = h("header", "row top", brand, nav, h("span", "grow"), button("Light / dark", "quiet", switchTheme), signOut);
fill(document.body, offline, header, notice, main);
addEventListener("hashchange", () => void navigate());
onSignOutElsewhere(() => void navigate());
addEventListener("keydown", pressShortcut);
void navigate();
