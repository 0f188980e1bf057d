import type { Mesh, PlanEntry, Result } from "@agentmesh/client";
import { Transcript, type Block } from "./transcript.ts";

export interface LogView {
  blocks: Block[];
  plan: PlanEntry[];
  started: boolean;
  result?: Result | undefined;
  /** Why the rest of the log cannot be read. */
  error?: unknown;
}

/** Events that come within this time are drawn together. */
const drawEveryMs = 40;
/** Logs that nobody watches are kept for a reader who scrolls back, up to this many and this long together. */
const [maxKeptLogs, maxKeptLength] = [500, 64 << 20];

/** One turn's log. It is read for as long as anybody watches it, and goes on from where it was when somebody returns. */
export class Log {
  view: LogView = { blocks: [], plan: [], started: false };
  readonly #mesh: Mesh;
  readonly #runId: string;
  readonly #transcript = new Transcript();
  readonly #watchers = new Set<() => void>();
  #lastEventId: string | undefined;
  #reading: AbortController | undefined;
  #drawing: ReturnType<typeof setTimeout> | undefined;

  constructor(mesh: Mesh, runId: string) {
    this.#mesh = mesh;
    this.#runId = runId;
  }

  get watched(): boolean {
    return this.#watchers.size > 0;
  }

  get length(): number {
    return this.view.blocks.reduce((sum, block) => sum + ("text" in block ? block.text.length : 1_000), 0);
  }

  readonly watch = (watcher: () => void): (() => void) => {
    if (!this.watched && !this.#transcript.result) void this.#read((this.#reading = new AbortController()).signal);
    this.#watchers.add(watcher);
    return () => {
      this.#watchers.delete(watcher);
      if (!this.watched) this.#reading?.abort();
    };
  };

  async #read(signal: AbortSignal): Promise<void> {
    try {
      for await (const event of this.#mesh.events(this.#runId, { lastEventId: this.#lastEventId, signal })) {
        this.#lastEventId = event.id;
        this.#transcript.add(event);
        this.#drawing ??= setTimeout(() => this.#draw(), drawEveryMs);
      }
      this.#draw();
    } catch (error) {
      if (!signal.aborted) this.#draw(error);
    }
  }

  #draw(error?: unknown): void {
    clearTimeout(this.#drawing);
    this.#drawing = undefined;
    const { blocks, plan, started, result } = this.#transcript;
    this.view = { blocks: [...blocks], plan, started, result, error };
    this.#watchers.forEach((watcher) => watcher());
  }
}

export class Logs {
  readonly #mesh: Mesh;
  /** They are in the order of their last use. */
  readonly #logs = new Map<string, Log>();

  constructor(mesh: Mesh) {
    this.#mesh = mesh;
  }

  of(runId: string): Log {
    const log = this.#logs.get(runId) ?? new Log(this.#mesh, runId);
    this.#logs.delete(runId);
    this.#trim();
    this.#logs.set(runId, log);
    return log;
  }

  #trim(): void {
    const idle = [...this.#logs].filter(([, log]) => !log.watched).reverse();
    let length = 0;
    for (const [newer, [runId, log]] of idle.entries()) {
      length += log.length;
      if (newer >= maxKeptLogs || length > maxKeptLength) this.#logs.delete(runId);
    }
  }
}
