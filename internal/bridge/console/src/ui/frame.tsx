import { LogOut, SunMoon } from "lucide-react";
import { useEffect, useLayoutEffect, type ReactNode } from "react";
import { homeOf, type Access } from "../access/access.ts";
import { leaveLink, signOutEverywhere, tenantToken } from "../access/tokens.ts";
import { href, useRoute } from "../route.ts";
import { shared, useStored } from "../storage.ts";
import { Notices } from "./notices.tsx";
import { IconButton, Tabs } from "./parts.tsx";

const sections = ["Overview", "Environments", "Checkpoints", "Profiles", "Secrets", "Webhooks"];

/** What surrounds every page. Without `access`, nobody is signed in yet. */
export function Frame({ access, outage, children }: { access?: Access | undefined; outage?: boolean; children: ReactNode }) {
  useEffect(() => {
    addEventListener("keydown", pressShortcut);
    return () => removeEventListener("keydown", pressShortcut);
  }, []);
  return (
    <div className="frame">
      <header className="top">
        <a className="brand" href={href(access ? homeOf(access) : [])}>
          <img src="icon.svg" alt="" width={20} height={20} />
          agentmesh
        </a>
        {access?.owner && <Sections />}
        <div className="row tools">
          {access && !access.owner && <LinkNote access={access} />}
          <ThemeButton />
          {access?.owner && <IconButton icon={LogOut} label="Sign out" onClick={signOutEverywhere} />}
        </div>
      </header>
      {outage && (
        <p className="banner outage" role="alert">
          The mesh is not answering. What you see may be out of date. Reconnecting…
        </p>
      )}
      <Notices />
      <main>{children}</main>
    </div>
  );
}

function Sections() {
  const [first = "overview"] = useRoute().path;
  const current = first === "turns" ? "environments" : first;
  return (
    <Tabs label="Sections" current={current}>
      {sections.map((title) => {
        const name = title.toLowerCase();
        return (
          <a key={name} href={href(name === "overview" ? [] : [name])} aria-current={name === current && "page"}>
            {title}
          </a>
        );
      })}
    </Tabs>
  );
}

function LinkNote({ access }: { access: Access }) {
  const signedIn = useStored(tenantToken) !== undefined;
  return (
    <>
      <span className="badge">{access.control ? "Shared link" : "View only"}</span>
      <button className="quiet" onClick={leaveLink}>
        {signedIn ? "Use your own sign-in" : "Sign in"}
      </button>
    </>
  );
}

function ThemeButton() {
  const chosen = useStored(() => shared.get("theme"));
  useLayoutEffect(() => {
    document.documentElement.style.colorScheme = chosen ?? "";
  }, [chosen]);
  const toggle = () => {
    const dark = chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
    shared.set("theme", dark ? "light" : "dark");
  };
  return <IconButton icon={SunMoon} label="Light or dark" onClick={toggle} />;
}

/** Presses the control that names the key in its `aria-keyshortcuts`, unless the user is typing. */
function pressShortcut(event: KeyboardEvent): void {
  const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  const target = [...document.querySelectorAll<HTMLElement>("[aria-keyshortcuts]")].find((each) => each.ariaKeyShortcuts === event.key);
  if (!target || typing || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  target.focus();
  target.click();
}
