import type { Environment, Port } from "@agentmesh/client";
import { useQuery } from "@tanstack/react-query";
import { ExternalLink, RotateCw } from "lucide-react";
import { useState } from "react";
import { useAccess, useConnection } from "../mesh/context.ts";
import { useCall, useProviderOf } from "../mesh/queries.ts";
import { changed, navigate, useRoute } from "../route.ts";
import { ActionButton, ConfirmButton } from "../ui/dialog.tsx";
import { explain } from "../ui/format.ts";
import { notify } from "../ui/notices.tsx";
import { Badge, CopyButton, Empty, IconButton, Loaded, Row, Rows } from "../ui/parts.tsx";
import type { PaneProps } from "./panes.tsx";

/** An app may do what any page may, but not take the console's place in its tab. */
const frameRights = "allow-scripts allow-same-origin allow-forms allow-modals allow-popups allow-downloads allow-pointer-lock";

export function PreviewPane({ environment, revision }: PaneProps) {
  const route = useRoute();
  const query = useCall("port.list", { environmentId: environment.id }, { everyMs: 3_000 });
  const number = Number(route.query.get("port"));
  if (number) {
    const port = query.data?.ports.find(({ port }) => port === number);
    return <Preview key={number} environment={environment} number={number} port={port} revision={revision} />;
  }
  const none = "No port is listening. Have the agent start a server, or add one under Services so that it comes back after a stop.";
  return (
    <Loaded query={query}>
      {({ ports }) => (
        <div className="sheet">
          <Rows empty={none}>
            {ports.map(({ port, program, listening, access }) => (
              <Row key={port} title={`Port ${port}`} detail={listening ? program : "Nothing listens now"}>
                {access && <Badge status={access} />}
                <a className="button" href={changed(route, { pane: "preview", port: String(port) })} aria-label={`Open port ${port}`}>
                  Open
                </a>
              </Row>
            ))}
          </Rows>
        </div>
      )}
    </Loaded>
  );
}

interface Props {
  environment: Environment;
  number: number;
  port: Port | undefined;
  revision: string;
}

function Preview({ environment, number, port, revision }: Props) {
  const [route, { once }, { owner }] = [useRoute(), useConnection(), useAccess()];
  const target = { environmentId: environment.id, port: number };
  const framed = useProviderOf(environment)?.capabilities.ports?.previews?.includes("private") ?? true;
  const expose = (signal?: AbortSignal) => once.exposePort({ ...target, keepPublic: true }, { signal });
  // Loading the app wakes its environment, which an address that is left over from earlier must not do.
  const [wanted, setWanted] = useState(environment.status === "running");
  // The app loads again when a turn has changed it, unless its port has been closed meanwhile.
  const [loaded, setLoaded] = useState(revision);
  if (loaded !== revision && port?.exposed) setLoaded(revision);
  // A link opens for a few minutes only, so each load gets a new one.
  const link = useQuery({
    queryKey: ["preview", target, loaded],
    queryFn: ({ signal }) => expose(signal),
    enabled: framed && wanted,
    staleTime: Infinity,
    gcTime: 0,
  });
  const openTab = () =>
    expose().then(
      ({ url }) => open(url, "_blank", "noopener"),
      (error: unknown) => notify(explain(error)),
    );
  const publicUrl = port?.access === "public" ? port.url : undefined;
  return (
    <>
      <div className="row bar">
        <nav className="grow path" aria-label="Port">
          <a href={changed(route, { port: undefined })}>Ports</a>
          <b>{number}</b>
        </nav>
        {publicUrl && (
          <>
            <a href={publicUrl} target="_blank" rel="noreferrer">
              Public link
            </a>
            <CopyButton text={publicUrl} label="Copy the public link" />
          </>
        )}
        {owner && !publicUrl && (
          <ConfirmButton
            verb="Publish"
            what={`port ${number}`}
            className="quiet"
            changes={["port.list"]}
            work={(mesh, options) => mesh.exposePort({ ...target, access: "public" }, options)}
          >
            Anybody who has its link can then use the app, and keep the environment awake. A dev server also gives out its project's source.
          </ConfirmButton>
        )}
        {owner && port?.exposed && (
          <ActionButton
            verb="End its links"
            className="quiet"
            changes={["port.list"]}
            work={(mesh, options) =>
              mesh.closePort(environment.id, number, options).then(() => navigate(changed(route, { port: undefined })))
            }
          />
        )}
        {framed && wanted && <IconButton icon={RotateCw} label="Reload the preview" onClick={() => link.refetch()} />}
        {framed && <IconButton icon={ExternalLink} label="Open in a new tab" onClick={openTab} />}
      </div>
      {!framed && <Empty>This provider has only public previews, which open in a tab of their own.</Empty>}
      {framed && !wanted && (
        <Empty>
          <p>Opening the app wakes its environment.</p>
          <button onClick={() => setWanted(true)}>Open the app</button>
        </Empty>
      )}
      {framed && wanted && (
        <Loaded query={link}>
          {({ url }) => <iframe key={link.dataUpdatedAt} title={`Preview of port ${number}`} src={url} sandbox={frameRights} />}
        </Loaded>
      )}
    </>
  );
}
