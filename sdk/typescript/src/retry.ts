import { MeshError } from "./errors.ts";

/** How long a poll is held, which is short enough for a proxy's usual limit on silence. */
export const pollMs = 25_000;

const shortestPauseMs = 100;
const longestPauseMs = 5_000;

/** Decides, for one call or stream, whether and when to try again. */
export class Retry {
  readonly #signal: AbortSignal | undefined;
  readonly #giveUpAt: number;
  #pauseMs = shortestPauseMs;
  #triedAt = Date.now();

  constructor(signal: AbortSignal | undefined, timeoutMs = Infinity) {
    this.#signal = signal;
    this.#giveUpAt = Date.now() + timeoutMs;
  }

  /** Returns when it is time for another try, and throws if there is to be none. */
  async after(error: unknown): Promise<void> {
    this.#signal?.throwIfAborted();
    if (!isTemporary(error) || Date.now() >= this.#giveUpAt) throw error;
    if (Date.now() - this.#triedAt > longestPauseMs) this.#pauseMs = shortestPauseMs;
    // The jitter keeps the viewers of a lost bridge from all returning at once.
    await sleep(this.#pauseMs * (0.5 + Math.random() / 2), this.#signal);
    this.#pauseMs = Math.min(2 * this.#pauseMs, longestPauseMs);
    this.#triedAt = Date.now();
  }
}

/**
 * Reports whether to retry after an error. A provider's failure is left to the caller, since another attempt may be
 * billed.
 */
function isTemporary(error: unknown): boolean {
  if (!(error instanceof MeshError) || !error.retryable) return false;
  // A rate limit is waited out. A full quota or a full disk is the caller's to deal with.
  const { retryAfterMs } = error.details;
  return retryAfterMs ? retryAfterMs <= 2_000 : ["unavailable", "deadline_exceeded", "unauthenticated"].includes(error.code);
}

function sleep(ms: number, signal: AbortSignal | undefined): Promise<void> {
  return new Promise((resolve, reject) => {
    const abort = () => {
      clearTimeout(timer);
      reject(signal?.reason);
    };
    const timer = setTimeout(() => {
      signal?.removeEventListener("abort", abort);
      resolve();
    }, ms);
    signal?.addEventListener("abort", abort, { once: true });
  });
}

/** Returns a key that no other call has. Unlike randomUUID, it also works on a page without HTTPS. */
export function newKey(): string {
  return Array.from(crypto.getRandomValues(new Uint8Array(16)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}
