import type { Capabilities, Environment, Turn } from "@agentmesh/client";
import { Activity, useState, type ReactNode } from "react";
import { ErrorBoundary } from "react-error-boundary";
import { useAccess } from "../mesh/context.ts";
import { useCall, useProviderOf } from "../mesh/queries.ts";
import { changed, useRoute } from "../route.ts";
import { Loaded, Problem, Tabs } from "../ui/parts.tsx";
import { ChangesPane } from "./changes.tsx";
import { FilesPane } from "./files.tsx";
import { PreviewPane } from "./preview.tsx";
import { ServicesPane } from "./services.tsx";
import { SettingsPane } from "./settings.tsx";
import { takesWork } from "./status.tsx";
import { TerminalsPane } from "./terminals.tsx";

export interface PaneProps {
  environment: Environment;
  /** The environment's latest turns that have ended, the newest first. */
  turns: Turn[];
  /** It changes when a turn ends or is undone, which is when the files are likely to have changed. */
  revision: string;
}

interface Pane {
  title: string;
  View: (props: PaneProps) => ReactNode;
  /** A link that may control the environment gets the pane too. */
  shared?: boolean;
  /** It goes on working while it is hidden, so that an upload is not cut and an app keeps its state. Others pause. */
  stays?: boolean;
  /** Whether a provider has what the pane shows. A pane without this is there also after the environment has ended. */
  offered?: (capabilities: Capabilities) => unknown;
}

const panes: Record<string, Pane> = {
  changes: { title: "Changes", View: ChangesPane, shared: true, offered: ({ lifecycle }) => lifecycle?.snapshots },
  files: { title: "Files", View: FilesPane, shared: true, stays: true, offered: ({ lifecycle }) => lifecycle?.snapshots },
  preview: { title: "Preview", View: PreviewPane, shared: true, stays: true, offered: ({ ports }) => ports?.previews?.length },
  terminal: { title: "Terminal", View: TerminalsPane, offered: ({ interactiveTerminal }) => interactiveTerminal?.attach },
  services: { title: "Services", View: ServicesPane, offered: ({ ports }) => ports?.services },
  settings: { title: "Settings", View: SettingsPane },
};

export function Panes({ environment }: { environment: Environment }) {
  const [route, { owner, control }] = [useRoute(), useAccess()];
  const capabilities = useProviderOf(environment)?.capabilities;
  const usable = Object.entries(panes).filter(
    ([, { shared, offered }]) =>
      (owner || (control && shared)) && (!offered || (takesWork(environment) && (!capabilities || offered(capabilities)))),
  );
  const asked = route.query.get("pane");
  const [current] = usable.find(([name]) => name === asked) ?? usable[0] ?? [];

  const [opened, setOpened] = useState<string[]>([]);
  if (current && !opened.includes(current)) setOpened([...opened, current]);

  const latest = useCall("turn.list", current !== undefined && { environmentId: environment.id, newestFirst: true, limit: 20 });
  const turns = latest.data?.turns.filter(({ endedAt }) => endedAt) ?? [];
  // It must not change when a turn merely begins, and pushes an old one off the page.
  const [last] = turns
    .map(({ endedAt = "" }) => endedAt)
    .sort()
    .slice(-1);
  const revision = `${last} ${turns.findIndex(({ undone }) => !undone)}`;
  if (!current) return null;
  return (
    <>
      <Tabs className="pane-tabs" label="Panes" current={asked}>
        <a className="narrow-only" href={changed(route, { pane: undefined })} aria-current={!asked && "page"}>
          Conversation
        </a>
        {usable.map(([name, { title }]) => (
          <a key={name} href={changed(route, { pane: name })} aria-current={name === current && "page"}>
            {title}
          </a>
        ))}
      </Tabs>
      {usable
        .filter(([name]) => opened.includes(name))
        .map(([name, { title, View, stays }]) => (
          <Activity key={name} mode={name === current || stays ? "visible" : "hidden"}>
            <section className="pane" aria-label={title} hidden={name !== current}>
              <ErrorBoundary FallbackComponent={Problem}>
                <Loaded query={latest}>{() => <View environment={environment} turns={turns} revision={revision} />}</Loaded>
              </ErrorBoundary>
            </section>
          </Activity>
        ))}
    </>
  );
}
