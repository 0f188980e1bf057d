import type { ErrorBody } from "./contract.ts";
import { MeshError, refusal, unavailable } from "./errors.ts";
import { Tokens, type TokenSource } from "./tokens.ts";

export interface MeshOptions {
  /** A bridge, or several, which are tried in turn. In a browser it may be relative to the page. */
  url: string | readonly string[];
  token: TokenSource;
  /** How long a call is retried while the mesh is unavailable. It defaults to 2 minutes. Streams retry until they are aborted. */
  retryForMs?: number;
  /** Called when the mesh stops answering, and when it answers again. */
  onConnection?: (connected: boolean) => void;
  fetch?: typeof fetch;
  /** Defaults to the global one. With none, as in Node 20, streams use long polls. */
  WebSocket?: typeof WebSocket | null;
}

/** The bytes of a transfer. In Node, `fs.openAsBlob` gives a file that is read as it is sent. */
export type Content = Blob | Uint8Array | string | ReadableStream<Uint8Array>;

export interface Attempt {
  /** Sent as it is, by PUT. */
  content?: Content | undefined;
  /** Sent as JSON, by POST. */
  body?: object;
  /** For a request with neither. It defaults to GET. */
  method?: "DELETE" | undefined;
  lastEventId?: string | undefined;
  signal: AbortSignal;
}

/** Sends requests to one of several bridges, and moves on to the next when one fails. Each method makes one attempt. */
export class Bridges {
  readonly tokens: Tokens;
  readonly retryForMs: number;
  readonly #options: MeshOptions;
  readonly #urls: string[];
  #connected = true;

  constructor(options: MeshOptions) {
    this.#options = options;
    this.#urls = [options.url].flat().map(baseOf);
    if (this.#urls.length === 0) throw refusal("invalid_argument", "url must name a bridge");
    this.retryForMs = options.retryForMs ?? 120_000;
    this.tokens = new Tokens(options.token);
  }

  get url(): string {
    return this.#urls[0] ?? "";
  }

  /** Moves on from a bridge, unless another call has already done so, and returns the error to throw. */
  lost(url: string, cause?: unknown): MeshError {
    if (url === this.url) this.#urls.push(...this.#urls.splice(0, 1));
    this.#report(false);
    const hint = "location" in globalThis ? ", and that its --allowed-origins has this page's origin" : "";
    return unavailable(`the bridge at ${url} did not answer; check that it runs${hint}`, cause);
  }

  reached(): void {
    this.tokens.accepted();
    this.#report(true);
  }

  #report(connected: boolean): void {
    if (connected === this.#connected) return;
    this.#connected = connected;
    this.#options.onConnection?.(connected);
  }

  /** Returns a successful response, and the token and bridge that gave it. */
  async send(path: string, attempt: Attempt): Promise<{ response: Response; token: string; url: string }> {
    const token = await this.tokens.get();
    if (!/^[\x20-\x7e]*$/.test(token)) throw refusal("unauthenticated", "the token has characters that no token has");
    const url = this.url;
    const response = await (this.#options.fetch ?? fetch)(url + path, requestInit(token, attempt)).catch((cause: unknown) => {
      throw this.failed(url, cause, attempt.signal);
    });
    if (response.ok) {
      this.reached();
      return { response, token, url };
    }
    const { error } = ((await response.json().catch(() => null)) ?? {}) as Partial<ErrorBody>;
    if (!error?.code) {
      // This is a proxy's answer, not a bridge's.
      if (response.status >= 500 || response.status === 408 || response.status === 429) throw this.lost(url);
      const code = response.status === 413 ? "too_large" : "failed_precondition";
      throw refusal(code, `${url} answered ${response.status}, and not as a bridge does; check the url and any proxy`);
    }
    // An error that names a time to wait, as for a full disk, shows that the mesh is answering, so the bridge is kept.
    // The same holds for the lack of a worker, which no other bridge would make up for.
    if (error.details?.reason === "no_worker") this.reached();
    else if (error.code === "unavailable" && !error.details?.retryAfterMs) this.lost(url);
    throw error.code === "unauthenticated" ? this.tokens.refused(token, error) : new MeshError(error);
  }

  /** Counts a bridge as lost, unless the caller has aborted the attempt, which says nothing of the bridge. */
  failed(url: string, cause: unknown, signal: AbortSignal): unknown {
    const timedOut = signal.reason instanceof DOMException && signal.reason.name === "TimeoutError";
    return signal.aborted && !timedOut ? signal.reason : this.lost(url, cause);
  }
}

function requestInit(token: string, { body, content, method, lastEventId, signal }: Attempt): RequestInit & { duplex?: "half" } {
  const headers = {
    authorization: `Bearer ${token}`,
    ...(body && { "content-type": "application/json" }),
    ...(lastEventId && { "last-event-id": lastEventId }),
  };
  if (content !== undefined) return { method: "PUT", body: content as BodyInit, duplex: "half", headers, signal };
  if (body) return { method: "POST", body: JSON.stringify(body), headers, signal };
  return { method: method ?? "GET", body: null, headers, signal };
}

function baseOf(url: string): string {
  const page = "location" in globalThis ? location.href : undefined;
  const parsed = URL.canParse(url, page) ? new URL(url, page) : undefined;
  if (parsed?.protocol !== "http:" && parsed?.protocol !== "https:") {
    throw refusal("invalid_argument", "url must be a bridge's, such as http://127.0.0.1:8080");
  }
  return parsed.origin + parsed.pathname.replace(/\/+$/, "");
}

/** Aborts an attempt when it has been silent for too long, or when its caller aborts. */
export class Watchdog {
  readonly signal: AbortSignal;
  readonly #controller = new AbortController();
  #timer: ReturnType<typeof setTimeout> | undefined;

  constructor(caller: AbortSignal | undefined, ms: number) {
    this.signal = caller ? AbortSignal.any([caller, this.#controller.signal]) : this.#controller.signal;
    this.arm(ms);
  }

  arm(ms: number): void {
    this.pause();
    this.#timer = setTimeout(() => this.#controller.abort(new DOMException("the bridge is silent", "TimeoutError")), ms);
  }

  pause(): void {
    clearTimeout(this.#timer);
  }

  /** Also releases the attempt's connection, if that is still in use. */
  close(): void {
    this.pause();
    this.#controller.abort();
  }
}
