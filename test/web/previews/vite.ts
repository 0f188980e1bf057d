// A Vite app in a sandbox, which is open in a frame.
import assert from "node:assert/strict";
import type { TestContext } from "node:test";
import type { Frame, Page } from "playwright-core";
import { screenshot } from "../browser.ts";
import { eventually, gate, mesh, open, reservePort } from "../harness.ts";
import { frameOf, newTab, shows, startApplication } from "./viewer.ts";

const idleMs = 1500;

const files = {
  "index.html": `<!doctype html><h1></h1><input aria-label="Draft"><script type="module" src="/main.js"></script>`,
  "heading.js": `export default "Edit 0";`,
  "main.js": `import heading from "./heading.js";
    const show = (text) => (document.querySelector("h1").textContent = text);
    show(heading);
    import.meta.hot.accept("./heading.js", (next) => show(next.default));`,
};

export class ViteApp {
  readonly #environmentId: string;
  readonly #page: Page;
  #url = "";
  #edits = 0;
  #holds = 0;
  /** How often a page has connected to Vite for hot reload. */
  #connections = 0;

  private constructor(environmentId: string, page: Page) {
    this.#environmentId = environmentId;
    this.#page = page;
    page.on("console", (message) => message.text() === "[vite] connected." && this.#connections++);
  }

  /** Puts Vite as a service, with no configuration, and opens its private preview. */
  static async open(t: TestContext): Promise<ViteApp> {
    const [{ environment }, page, port] = await Promise.all([mesh.create({ input: {}, idleMs }), newTab(t), reservePort(t)]);
    const environmentId = environment.id;
    const app = new ViteApp(environmentId, page);
    await app.#keepAwake();
    for (const [path, content] of Object.entries(files)) await mesh.call("env.write", { environmentId, path, content });
    const env = { VITE: process.env.AGENTMESH_TEST_VITE ?? "" };
    await mesh.putService({ environmentId, name: "web", command: 'node "$VITE" --port "$PORT"', env, port });
    app.#url = (await mesh.exposePort({ environmentId, port })).url;
    const application = await startApplication(t, app.#url);
    await app.loadsAfter(() => page.goto(application));
    assert.equal(app.#frame.url(), `${new URL(app.#url).origin}/`, "the page can read the token from its location");
    return app;
  }

  get #frame(): Frame {
    return frameOf(this.#page, this.#url);
  }

  /** Starts a turn that lasts until the test wants the environment idle, so that a slow machine cannot make it stop early. */
  async #keepAwake(): Promise<void> {
    await mesh.start(this.#environmentId, { sessionId: "awake", prompt: gate(`.idle-${++this.#holds}`) });
  }

  async #environment() {
    return (await mesh.call("env.get", { environmentId: this.#environmentId })).environment;
  }

  /** Does something, and waits until the frame has connected to Vite anew, and shows the last edit. */
  async loadsAfter(cause: () => Promise<unknown>): Promise<void> {
    const before = this.#connections;
    await cause();
    await eventually("the page connects to Vite", () => this.#connections > before);
    await shows(this.#frame, `Edit ${this.#edits}`);
  }

  /** Has a turn edit a file. What the viewer has typed would not outlast a full reload. */
  async reloadsHot(): Promise<void> {
    const [draft, heading] = [this.#frame.getByLabel("Draft"), `Edit ${++this.#edits}`];
    await draft.fill(`before ${heading}`);
    const { runId } = await mesh.start(this.#environmentId, { prompt: `sed -i 's/Edit [0-9]*/${heading}/' heading.js` });
    await shows(this.#frame, heading);
    assert.equal((await mesh.result(runId)).success, true);
    assert.equal(await draft.inputValue(), `before ${heading}`);
    await screenshot(this.#page, "preview-vite");
  }

  /** Leaves the environment alone with the tab open, and then opens the same URL again. */
  async stopsAndWakes(): Promise<void> {
    await open(this.#environmentId, `.idle-${this.#holds}`);
    await eventually("the environment stops", async () => (await this.#environment()).status === "stopped");
    // This is the socket with which Vite's page looks for its server in every second.
    const reconnects = await this.#frame.evaluate(() => {
      const socket = new WebSocket("/", "vite-ping");
      return new Promise((resolve) => (socket.onopen = socket.onerror = ({ type }) => resolve(type === "open")));
    });
    const { status, reason } = await this.#environment();
    assert.deepEqual({ reconnects, status, reason }, { reconnects: false, status: "stopped", reason: "idle" });

    await this.loadsAfter(async () => {
      await this.#page.reload({ waitUntil: "commit" });
      await eventually("the URL wakes the environment", async () => (await this.#environment()).status !== "stopped");
      await this.#keepAwake();
    });
  }
}
