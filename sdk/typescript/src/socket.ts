import type { Bridges } from "./bridges.ts";
import type { ErrorInfo } from "./contract.ts";
import { MeshError } from "./errors.ts";

export interface Page<Event> {
  events: Event[];
  done?: boolean;
}

export type Subscribe = { lastEventId: string | undefined } & (
  | { type: "follow"; runId: string }
  | { type: "watch"; maxAgeMs: number | undefined }
);

type Frame =
  | { type: "ready"; heartbeatMs?: number }
  | { type: "events"; id: number; events: unknown[]; done: boolean }
  | { type: "error"; id?: number; error: ErrorInfo }
  | { type: "heartbeat" };

/** A bridge allows 128. */
const maxSubscriptions = 100;
/** A WebSocket cannot be paused, so a subscription with this much unread is stopped, to be resumed by its cursor. */
const maxUnreadLength = 4 << 20;
/** How long a bridge may take to answer, beyond the time between its heartbeats. */
const responseTimeoutMs = 10_000;

interface Subscription {
  request: Subscribe;
  unread: { page: Page<unknown>; length: number }[];
  unreadLength: number;
  /** Set once no more pages will come. */
  end?: { error?: unknown };
  wake?: () => void;
}

/** One connection, which carries many subscriptions and closes after its last. */
export class Socket {
  readonly #bridges: Bridges;
  readonly #url: string;
  readonly #subscriptions = new Map<number, Subscription>();
  #connection: WebSocket | undefined;
  #token = "";
  #lastId = 0;
  #state: "opening" | "ready" | "closed" = "opening";
  #silenceMs = responseTimeoutMs;
  #silence: ReturnType<typeof setTimeout> | undefined;
  #renewal: ReturnType<typeof setTimeout> | undefined;

  constructor(bridges: Bridges, implementation: typeof WebSocket) {
    this.#bridges = bridges;
    this.#url = bridges.url;
    this.#open(implementation).catch((error: unknown) => this.#close(error));
  }

  get hasRoom(): boolean {
    return this.#state !== "closed" && this.#subscriptions.size < maxSubscriptions;
  }

  /** Yields pages until one is done, or until the caller has fallen too far behind. */
  async *subscribe<Event>(request: Subscribe, signal: AbortSignal | undefined): AsyncGenerator<Page<Event>> {
    const id = ++this.#lastId;
    const subscription: Subscription = { request, unread: [], unreadLength: 0 };
    const abort = () => this.#end(id, signal?.reason);
    this.#subscriptions.set(id, subscription);
    if (this.#state === "ready") this.#send({ id, ...request });
    signal?.addEventListener("abort", abort);
    try {
      for (;;) {
        signal?.throwIfAborted();
        const next = subscription.unread.shift();
        if (next) {
          subscription.unreadLength -= next.length;
          yield next.page as Page<Event>;
        } else if (!subscription.end) {
          await new Promise<void>((resolve) => (subscription.wake = resolve));
        } else if (subscription.end.error) {
          throw subscription.end.error;
        } else {
          return;
        }
      }
    } finally {
      signal?.removeEventListener("abort", abort);
      this.#end(id);
    }
  }

  async #open(implementation: typeof WebSocket): Promise<void> {
    this.#token = await this.#bridges.tokens.get();
    if (this.#state === "closed") return;
    const connection = new implementation(this.#url.replace(/^http/, "ws") + "/v1/ws");
    this.#connection = connection;
    connection.onopen = () => this.#send({ type: "auth", token: this.#token });
    connection.onclose = connection.onerror = () => this.#lose();
    connection.onmessage = ({ data }: MessageEvent<string>) => {
      try {
        this.#receive(JSON.parse(data) as Frame, data.length);
      } catch {
        this.#lose();
      }
    };
    this.#expectFrame();
  }

  #send(frame: object): void {
    this.#connection?.send(JSON.stringify(frame));
  }

  #expectFrame(): void {
    clearTimeout(this.#silence);
    this.#silence = setTimeout(() => this.#lose(), this.#silenceMs);
  }

  #receive(frame: Frame, length: number): void {
    if (this.#state === "closed") return;
    if (frame.type === "ready") this.#silenceMs = 2 * (frame.heartbeatMs ?? 15_000) + responseTimeoutMs;
    this.#expectFrame();
    if (frame.type === "ready") {
      this.#ready();
    } else if (frame.type === "events") {
      this.#deliver(frame.id, frame, length);
    } else if (frame.type === "error" && frame.error.code === "unauthenticated") {
      this.#close(this.#bridges.tokens.refused(this.#token, frame.error));
    } else if (frame.type === "error" && frame.error.code === "unavailable") {
      this.#lose(); // Another bridge may still reach the store.
    } else if (frame.type === "error" && frame.id !== undefined) {
      this.#end(frame.id, new MeshError(frame.error));
    }
  }

  #ready(): void {
    this.#bridges.reached();
    if (this.#state === "opening") {
      this.#state = "ready";
      for (const [id, { request }] of this.#subscriptions) this.#send({ id, ...request });
    }
    const { renewInMs } = this.#bridges.tokens;
    // If a renewal fails, the bridge closes the socket at the token's end, and the next one asks again.
    if (renewInMs < Infinity) this.#renewal = setTimeout(() => this.#renew().catch(() => undefined), renewInMs + 1);
  }

  async #renew(): Promise<void> {
    this.#token = await this.#bridges.tokens.get();
    if (this.#state === "ready") this.#send({ type: "auth", token: this.#token });
  }

  #deliver(id: number, page: Page<unknown>, length: number): void {
    const subscription = this.#subscriptions.get(id);
    if (!subscription) return;
    subscription.unread.push({ page, length });
    subscription.unreadLength += length;
    subscription.wake?.();
    if (page.done || subscription.unreadLength > maxUnreadLength) this.#end(id);
  }

  #end(id: number, error?: unknown): void {
    const subscription = this.#subscriptions.get(id);
    if (!subscription) return;
    this.#subscriptions.delete(id);
    subscription.end = { error };
    subscription.wake?.();
    if (this.#subscriptions.size === 0) this.#close();
    else if (this.#state === "ready") this.#send({ type: "stop", id });
  }

  #lose(): void {
    if (this.#state !== "closed") this.#close(this.#bridges.lost(this.#url));
  }

  #close(error?: unknown): void {
    if (this.#state === "closed") return;
    this.#state = "closed";
    clearTimeout(this.#silence);
    clearTimeout(this.#renewal);
    this.#connection?.close();
    for (const id of this.#subscriptions.keys()) this.#end(id, error);
  }
}
