import { MeshError, type AttachedTerminal, type TerminalFrame } from "@agentmesh/client";
import { attempt, badge, button, environmentPath, explain, fill, h, problem, shortId, time, type Page } from "./dom.ts";
import { sendUntil } from "./notice.ts";
import { Table } from "./table.ts";
import type { Terminal } from "./xterm.js";

const terminalPath = (environmentId: string, id: string) => `${environmentPath(environmentId)}/terminals/${encodeURIComponent(id)}`;

/** Returns a button that opens a terminal and goes to its page. */
export function newTerminalButton(page: Page, environmentId: string, report: HTMLElement): HTMLButtonElement {
  return button("Terminal", "", (self) =>
    attempt(self, report, async () => {
      const terminal = await page.mesh.attach({ environmentId }, page);
      await terminal.detach(page);
      location.hash = terminalPath(environmentId, terminal.ref.terminalSessionId);
    }),
  );
}

/** Fills an element with the terminals that run in an environment, if any do. */
export async function listTerminals(page: Page, environmentId: string, into: HTMLElement): Promise<void> {
  const { terminals } = await page.mesh.call("terminal.list", { environmentId }, page);
  const running = terminals.filter((terminal) => terminal.isRunning);
  const table = new Table("Terminals", ["Terminal", "Opened", "Last active"]);
  table.update(
    running.map(({ terminalSessionId: id, command, shell, createdAt, lastActivityAt }) => [
      id,
      [h("a", { href: terminalPath(environmentId, id) }, command ?? shell), time(createdAt), time(lastActivityAt)],
    ]),
    false,
  );
  fill(into, h("h2", {}, "Terminals"), table.element);
  into.hidden = running.length === 0;
}

export async function terminalPage(page: Page, environmentId: string, terminalSessionId: string): Promise<void> {
  const [{ FitAddon, Terminal }, { environment }] = await Promise.all([
    import("./xterm.js"),
    page.mesh.call("env.get", { environmentId }, page),
  ]);
  const attached = await page.mesh.attach({ environmentId, terminalSessionId }, page);
  const status = h("span", { role: "status" }, badge("running"));
  const report = problem();
  const area = h("div", "screen");
  const end = () => sendUntil(page.signal, "Close", (options) => attached.close(options));
  const close = button("Close", "danger", (self) => attempt(self, report, end));
  const back = h("a", { href: environmentPath(environmentId) }, environment.name || shortId(environmentId));
  const hint = h("p", "muted", "The terminal keeps running when you leave this page. Ctrl+] moves the focus out of it.");
  const heading = h("div", "row", back, "/", h("h1", {}, "Terminal"), status, h("span", "grow"), close);
  page.show("Terminal", heading, report, h("div", "terminal-frame", area), hint);

  const fontFamily = getComputedStyle(area).getPropertyValue("--mono");
  const screen = new Terminal({ fontFamily, fontSize: 13, scrollback: 5000, theme: { background: "#12151a" } });
  const fit = new FitAddon();
  screen.loadAddon(fit);
  screen.open(area);
  screen.attachCustomKeyEventHandler((event) => {
    const leaves = event.ctrlKey && event.key === "]";
    if (leaves) back.focus();
    return !leaves;
  });
  const complain = (error: unknown) => {
    if (!page.signal.aborted && !(error instanceof MeshError && error.code === "gone")) fill(report, explain(error));
  };
  const sizes = new ResizeObserver(() => {
    fit.fit();
    attached.resize({ cols: screen.cols, rows: screen.rows }, page).catch(complain);
  });
  sizes.observe(area);
  page.signal.addEventListener("abort", () => {
    sizes.disconnect();
    screen.dispose();
    attached.detach({ signal: AbortSignal.timeout(5_000) }).catch(complain);
  });
  screen.focus();

  const exit = await play(page, attached, screen, (data) => void attached.input({ data }, page).catch(complain));
  fill(status, badge(exit?.exitSignal ? `ended by ${exit.exitSignal}` : `exited with ${exit?.exitCode ?? "no code"}`));
  close.hidden = hint.hidden = screen.options.disableStdin = true;
}

/** Shows a terminal's frames and passes on its keys, until the exit, which it returns. */
async function play(
  page: Page,
  attached: AttachedTerminal,
  screen: Terminal,
  type: (data: string | Uint8Array) => void,
): Promise<TerminalFrame | undefined> {
  // The screen answers some escape sequences, such as a query for the cursor's position. Those in replayed output
  // have been answered before, so their answers are dropped.
  let replayEnd: number | undefined;
  let replaying = false;
  screen.onData((data) => {
    if (!replaying || !data.startsWith("\x1b")) type(data);
  });
  screen.onBinary((data) => type(Uint8Array.from(data, (character) => character.charCodeAt(0))));
  let last: TerminalFrame | undefined;
  for await (last of attached.events(page)) {
    replayEnd ??= attached.cursors.latest;
    replaying = last.seq <= replayEnd;
    const text = last.type === "error" ? `\r\n[${last.message ?? ""}]\r\n` : last.data;
    if (text) await new Promise<void>((written) => screen.write(text, written));
    replaying = false;
  }
  return last;
}
