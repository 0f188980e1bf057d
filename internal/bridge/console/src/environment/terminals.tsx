import { MeshError, type CallOptions, type Mesh } from "@agentmesh/client";
import { Plus } from "lucide-react";
import { useEffect, useRef, useState } from "react";
import { useConnection } from "../mesh/context.ts";
import { useCall } from "../mesh/queries.ts";
import { changed, replaceQuery, useRoute } from "../route.ts";
import { ActionButton, ConfirmButton } from "../ui/dialog.tsx";
import { Empty, Loaded, Problem, Tabs } from "../ui/parts.tsx";
import type { PaneProps } from "./panes.tsx";
import { runScreen } from "./screen.ts";
import type { Terminal } from "./xterm.js";

const changes = ["terminal.list"];

export function TerminalsPane({ environment }: PaneProps) {
  const [route, environmentId] = [useRoute(), environment.id];
  const query = useCall("terminal.list", { environmentId }, { everyMs: 3_000 });
  const running = query.data?.terminals.filter(({ isRunning }) => isRunning) ?? [];
  const current = route.query.get("terminal") ?? undefined;
  // The choice goes into the address, so that a terminal's last output stays on the page after its exit.
  const choice = !current && running[0]?.terminalSessionId;
  useEffect(() => {
    if (choice && route.query.get("pane") === "terminal") replaceQuery({ terminal: choice });
  }, [choice, route]);

  const open = async (mesh: Mesh, options: CallOptions) => {
    const terminal = await mesh.attach({ environmentId }, options);
    await terminal.detach(options);
    replaceQuery({ terminal: terminal.ref.terminalSessionId });
  };
  const close = (mesh: Mesh, options: CallOptions) =>
    mesh.call("terminal.close", { environmentId, terminalSessionId: current ?? "" }, options);
  return (
    <>
      <div className="row bar">
        <Tabs className="grow" label="Terminals" current={`${current} ${running.length}`}>
          {running.map(({ terminalSessionId: id, command, shell }, i) => (
            <a key={id} href={changed(route, { terminal: id })} aria-current={id === current && "page"}>
              {i + 1}: {command?.slice(0, 24) ?? shell.split("/").at(-1)}
            </a>
          ))}
        </Tabs>
        {running.some(({ terminalSessionId }) => terminalSessionId === current) && (
          <ConfirmButton verb="Close" what="this terminal" changes={changes} work={close}>
            Whatever runs in it is ended.
          </ConfirmButton>
        )}
        <ActionButton verb="New terminal" className="new-terminal" changes={changes} work={open}>
          <Plus />
        </ActionButton>
      </div>
      {/* An attach would wake the environment, only to find that its terminals ended with the stop. */}
      {current && environment.status === "running" ? (
        <Screen key={current} environmentId={environmentId} terminalSessionId={current} />
      ) : (
        <Loaded query={query}>{() => <Empty>No terminal is open. One keeps running when you leave this page.</Empty>}</Loaded>
      )}
    </>
  );
}

/** The keys that a phone's keyboard lacks. An arrow is sent in the form that the program has asked for. */
const arrow = (letter: string) => (screen: Terminal) => `\x1b${screen.modes.applicationCursorKeysMode ? "O" : "["}${letter}`;
const keys = { Esc: () => "\x1b", Tab: () => "\t", "←": arrow("D"), "↓": arrow("B"), "↑": arrow("A"), "→": arrow("C") };
const withControl = (key: string) => (/^[ @-_a-z]$/.test(key) ? String.fromCharCode(key.charCodeAt(0) & 31) : key);

function Screen({ environmentId, terminalSessionId }: { environmentId: string; terminalSessionId: string }) {
  const { mesh } = useConnection();
  const element = useRef<HTMLDivElement>(null);
  const screen = useRef<Terminal>(undefined);
  const control = useRef(false);
  const [controlShown, setControlShown] = useState(false);
  const [state, setState] = useState<{ ending?: string; error?: unknown }>({});

  useEffect(() => {
    const area = element.current;
    if (!area) return;
    const closing = new AbortController();
    const { signal } = closing;
    const onLeave = () => area.closest(".pane")?.querySelector<HTMLElement>(".new-terminal")?.focus();
    const end = (ending: string) => {
      if (area.contains(document.activeElement)) onLeave();
      setState({ ending });
    };
    const onError = (error: unknown) => {
      if (signal.aborted) return;
      const gone = error instanceof MeshError && ["gone", "not_found", "failed_precondition"].includes(error.code);
      if (gone) setState((old) => ({ ending: old.ending ?? "This terminal has ended." }));
      else setState({ error });
    };
    const onOpen = (opened: Terminal) => {
      screen.current = opened;
      // What the user is typing elsewhere must not end up in a shell.
      if (!document.activeElement?.matches("input, textarea")) opened.focus();
    };
    const translate = (key: string) => {
      if (!control.current) return key;
      setControlShown((control.current = false));
      return withControl(key);
    };
    runScreen({ mesh, environmentId, terminalSessionId, element: area, signal, onOpen, translate, onLeave, onError }).then(
      (exit) =>
        end(
          exit?.exitSignal ? `The terminal was ended by ${exit.exitSignal}.` : `The terminal exited with ${exit?.exitCode ?? "no code"}.`,
        ),
      onError,
    );
    return () => closing.abort();
  }, [mesh, environmentId, terminalSessionId]);

  return (
    <>
      <Problem error={state.error} />
      <div className="screen">
        <div ref={element} />
      </div>
      {state.ending ? (
        <p className="bar muted" role="status">
          {state.ending}
        </p>
      ) : (
        // A press must leave the focus in the terminal, or a phone would put its keyboard away.
        <div className="row bar keys" onMouseDown={(event) => event.preventDefault()}>
          <button aria-pressed={controlShown} onClick={() => setControlShown((control.current = !control.current))}>
            Ctrl
          </button>
          {Object.entries(keys).map(([label, key]) => (
            <button key={label} onClick={() => screen.current?.input(key(screen.current))}>
              {label}
            </button>
          ))}
          <small className="muted">Ctrl+] moves the focus out of the terminal.</small>
        </div>
      )}
    </>
  );
}
