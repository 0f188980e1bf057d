import type { Mesh } from "./mesh.ts";

/** A restore that changes no file leaves no mark, so a chat counts as changed at every so many looks. */
const looksInDoubt = 10;

/** Tells when a chat may have changed. A scoped token cannot watch lifecycle events, so this polls two small records. */
export class Changes {
  readonly #mesh: Mesh;
  readonly #environmentId: string;
  readonly #chatId: string;
  #mark = "";
  #quietLooks = 0;
  #suspected = true;
  #wake: (() => void) | undefined;

  constructor(mesh: Mesh, environmentId: string, chatId: string) {
    this.#mesh = mesh;
    this.#environmentId = environmentId;
    this.#chatId = chatId;
  }

  /** Ends the pause, and has the next look report a change. */
  suspect(): void {
    this.#suspected = true;
    this.#wake?.();
  }

  /** Reports whether the chat may have changed since the look before. */
  async look(signal: AbortSignal): Promise<boolean> {
    const mark = await this.#readMark(signal);
    const changed = this.#suspected || mark !== this.#mark || ++this.#quietLooks >= looksInDoubt;
    if (changed) this.#quietLooks = 0;
    this.#mark = mark;
    this.#suspected = false;
    return changed;
  }

  /** Waits for that long, or until a change is suspected or the signal aborts. */
  async pause(ms: number, signal: AbortSignal): Promise<void> {
    if (this.#suspected || signal.aborted) return;
    await new Promise<void>((resolve) => {
      const wake = () => {
        clearTimeout(timer);
        signal.removeEventListener("abort", wake);
        resolve();
      };
      const timer = setTimeout(wake, ms);
      signal.addEventListener("abort", wake);
      this.#wake = wake;
    });
  }

  /** The session changes with the status of its turns, and the latest snapshot with a restore. */
  async #readMark(signal: AbortSignal): Promise<string> {
    const environmentId = this.#environmentId;
    const { environment } = await this.#mesh.call("env.get", { environmentId }, { signal });
    for await (const { id, turns, lastUsedAt } of this.#mesh.sessions({ environmentId }, { signal })) {
      if (id === this.#chatId) return [turns, lastUsedAt, environment.snapshotId, environment.status].join();
    }
    return "";
  }
}
