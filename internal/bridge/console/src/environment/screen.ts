// Joins an emulator in the page to a terminal in a sandbox.
import type { AttachedTerminal, Mesh, TerminalFrame } from "@agentmesh/client";
import type { Terminal } from "./xterm.js";

/** The emulator drops output beyond a limit of its own, so reading waits when this much is not yet drawn. */
const maxUndrawn = 2 << 20;

export interface ScreenOptions {
  mesh: Mesh;
  environmentId: string;
  terminalSessionId: string;
  element: HTMLElement;
  signal: AbortSignal;
  /** Called with the emulator, once it takes keys. */
  onOpen: (screen: Terminal) => void;
  /** Changes a key on its way to the sandbox. */
  translate: (key: string) => string;
  /** Called when the user presses the key that leaves the terminal. */
  onLeave: () => void;
  onError: (error: unknown) => void;
}

/** Shows a terminal and passes on its keys, until its exit, which it returns, or until the signal is aborted. */
export async function runScreen(options: ScreenOptions): Promise<TerminalFrame | undefined> {
  const { mesh, environmentId, terminalSessionId, element, signal, onError } = options;
  const { FitAddon, Terminal } = await import("./xterm.js");
  signal.throwIfAborted();
  const fontFamily = getComputedStyle(element).getPropertyValue("--mono");
  const screen = new Terminal({ fontFamily, fontSize: 13, scrollback: 5_000, minimumContrastRatio: 4.5, theme: { background: "#12151a" } });
  const fit = new FitAddon();
  screen.loadAddon(fit);
  screen.open(element);
  signal.addEventListener("abort", () => screen.dispose());
  screen.attachCustomKeyEventHandler((event) => {
    const leaves = event.ctrlKey && event.key === "]";
    if (leaves) options.onLeave();
    // Once the terminal has ended, Tab belongs to the page again.
    return !leaves && !screen.options.disableStdin;
  });

  // Keys that are pressed before the terminal is attached wait for that, in their order.
  const attaching = mesh.attach({ environmentId, terminalSessionId }, { signal });
  const type = (data: string | Uint8Array) => void attaching.then((attached) => attached.input({ data }, { signal })).catch(onError);
  screen.onData((key) => type(options.translate(key)));
  screen.onBinary((data) => type(Uint8Array.from(data, (character) => character.charCodeAt(0))));
  options.onOpen(screen);

  const attached = await attaching;
  const detach = () => void attached.detach({ signal: AbortSignal.timeout(5_000) }).catch(() => undefined);
  signal.addEventListener("abort", detach);
  addEventListener("pagehide", detach, { signal });

  // A terminal has one size for all its viewers. It is this one's while it is the last to be resized or focused.
  const claimSize = () => {
    if (!element.clientHeight || screen.options.disableStdin) return;
    fit.fit();
    attached.resize({ cols: screen.cols, rows: screen.rows }, { signal }).catch(onError);
  };
  const sizes = new ResizeObserver(claimSize);
  sizes.observe(element);
  signal.addEventListener("abort", () => sizes.disconnect());
  element.addEventListener("focusin", claimSize, { signal });
  fit.fit();

  try {
    return await play(attached, screen, signal);
  } finally {
    if (!signal.aborted) screen.options.disableStdin = true;
  }
}

async function play(attached: AttachedTerminal, screen: Terminal, signal: AbortSignal): Promise<TerminalFrame | undefined> {
  const answerQueries = ignoreQueries(screen);
  let replayEnd: number | undefined;
  let undrawn = 0;
  let last: TerminalFrame | undefined;
  for await (last of attached.events({ signal })) {
    const { seq, type, data = "", message, cols, rows } = last;
    replayEnd ??= attached.cursors.latest;
    const text = type === "error" ? `\r\n[${message ?? ""}]\r\n` : data;
    const live = seq > replayEnd;
    if (live) screen.write("", answerQueries);
    if (live && cols && rows) screen.write("", () => screen.resize(cols, rows));
    undrawn += text.length;
    const drawn = new Promise<void>((resolve) => screen.write(text, resolve)).then(() => void (undrawn -= text.length));
    if (undrawn > maxUndrawn) await drawn;
  }
  return last;
}

/**
 * An emulator answers some escape sequences, such as a query for the cursor's position, as if the user had typed. Those in
 * replayed output have been answered before. This has it pass them over, until the function that it returns is called.
 */
function ignoreQueries({ parser }: Terminal): () => void {
  const queries = [
    { final: "c" },
    { prefix: ">", final: "c" },
    { final: "n" },
    { prefix: "?", final: "n" },
    { prefix: ">", final: "q" },
    { intermediates: "$", final: "p" },
    { prefix: "?", intermediates: "$", final: "p" },
  ];
  const handlers = [
    ...queries.map((query) => parser.registerCsiHandler(query, () => true)),
    parser.registerDcsHandler({ intermediates: "$", final: "q" }, () => true),
    ...[4, 10, 11, 12].map((colour) => parser.registerOscHandler(colour, (data) => data.includes("?"))),
  ];
  return () => handlers.splice(0).forEach((handler) => handler.dispose());
}
