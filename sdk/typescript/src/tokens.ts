import type { ErrorInfo } from "./contract.ts";
import { MeshError, unavailable } from "./errors.ts";

type Issued = string | { token: string };

/** A token, or a function that gets a fresh one. That is called again before a token expires, and after one is refused. */
export type TokenSource = string | (() => Issued | Promise<Issued>);

/** The part of a token's life after which it is renewed. */
const renewAfter = 2 / 3;

export class Tokens {
  readonly #source: TokenSource;
  #current: string | undefined;
  #renewAt = Infinity;
  #fetching: Promise<string> | undefined;
  /** Counts the tokens refused in a row, so that a source of bad ones is not asked for ever. */
  #refusals = 0;

  constructor(source: TokenSource) {
    this.#source = source;
  }

  /** The time until a renewal is due, or Infinity. */
  get renewInMs(): number {
    return this.#renewAt - Date.now();
  }

  async get(): Promise<string> {
    if (typeof this.#source === "string") return this.#source.trim();
    if (this.#current !== undefined && this.renewInMs > 0) return this.#current;
    this.#fetching ??= this.#fetch(this.#source).finally(() => (this.#fetching = undefined));
    return this.#fetching;
  }

  async #fetch(source: () => Issued | Promise<Issued>): Promise<string> {
    let issued: Issued;
    try {
      issued = await source();
    } catch (error) {
      // fetch reports a failure of the network as a TypeError, which is retried. Any other error is the application's
      // own.
      throw error instanceof TypeError ? unavailable("could not get a token", error) : error;
    }
    const token: unknown = typeof issued === "string" ? issued : issued.token;
    if (typeof token !== "string") throw new Error("the token function must return a string, or the reply to token.create");
    this.#current = token.trim();
    this.#renewAt = Date.now() + lifetimeMs(this.#current) * renewAfter;
    return this.#current;
  }

  accepted(): void {
    this.#refusals = 0;
  }

  /** Returns the error for a token that a bridge has refused. It is retryable if another token is worth a try. */
  refused(token: string, info: ErrorInfo): MeshError {
    if (token === this.#current) {
      this.#current = undefined;
      this.#refusals++;
    }
    return new MeshError({ ...info, retryable: typeof this.#source !== "string" && this.#refusals <= 2 });
  }
}

/** Returns a token's lifetime from its own two timestamps, because this machine's clock may be wrong. */
function lifetimeMs(token: string): number {
  try {
    const payload = (token.split(".")[1] ?? "").replaceAll("-", "+").replaceAll("_", "/");
    const { iat, exp } = JSON.parse(atob(payload)) as { iat: number; exp: number };
    // Both are rounded outwards to whole seconds.
    return exp > iat ? Math.max((exp - iat - 2) * 1000, 500) : Infinity;
  } catch {
    return Infinity;
  }
}
