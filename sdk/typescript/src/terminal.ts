import { toBase64 } from "./base64.ts";
import type * as api from "./contract.ts";
import { MeshError } from "./errors.ts";
import type { CallOptions, Mesh } from "./mesh.ts";
import { pollMs, Retry } from "./retry.ts";

const pieceBytes = 32 << 10;

/** One attachment to a terminal. */
export class AttachedTerminal {
  /** The terminal as it was when it was attached. */
  readonly ref: api.Terminal;
  /** The range of frames that the terminal retained at the last read. */
  cursors: api.TerminalCursors = { earliest: 0, latest: 0 };
  readonly #mesh: Mesh;
  readonly #target: { environmentId: string; terminalSessionId: string; connectionId: string };
  #untyped: Uint8Array[] = [];
  #typing: Promise<void> = Promise.resolve();
  #typed = 0;

  /** @internal */
  constructor(mesh: Mesh, environmentId: string, ref: api.Terminal) {
    this.ref = ref;
    this.#mesh = mesh;
    this.#target = { environmentId, terminalSessionId: ref.terminalSessionId, connectionId: ref.connectionId ?? "" };
  }

  /** Types into the terminal, once and in the order of the calls, even if they are not awaited. */
  input({ data }: { data: string | Uint8Array }, options?: CallOptions): Promise<void> {
    this.#untyped.push(typeof data === "string" ? new TextEncoder().encode(data) : data);
    const typed = this.#typing.then(() => this.#flush(options));
    this.#typing = typed.catch(() => undefined);
    return typed;
  }

  /**
   * Sends all the keys that came while the last call was in flight together, so that a slow link does not fall
   * behind.
   */
  async #flush(options: CallOptions | undefined): Promise<void> {
    const bytes = Uint8Array.from(this.#untyped.splice(0).flatMap((piece) => [...piece]));
    for (let at = 0; at < bytes.length; at += pieceBytes) {
      const data = toBase64(bytes.subarray(at, at + pieceBytes));
      this.#typed++;
      await this.#mesh.call("terminal.input", { ...this.#target, seq: this.#typed, data, encoding: "base64" }, options);
    }
  }

  /** Sets the size for all who are attached. It holds until another is set, or this attachment leaves. */
  async resize({ cols, rows }: { cols: number; rows: number }, options?: CallOptions): Promise<void> {
    await this.#mesh.call("terminal.resize", { ...this.#target, cols, rows }, options);
  }

  /**
   * Yields the frames after `since`, each once, through the exit. Without `since`, the mode of the attach decides
   * where they begin.
   */
  async *events({ since, signal }: { since?: number } & CallOptions = {}): AsyncGenerator<api.TerminalFrame, void> {
    for (;;) {
      const request = { ...this.#target, ...(since !== undefined && { since }), waitMs: pollMs };
      const reply = await this.#mesh.call("terminal.events", request, { signal });
      this.cursors = reply.cursors;
      since = reply.frames.at(-1)?.seq ?? since;
      yield* reply.frames;
      if (reply.done) return;
    }
  }

  /** Leaves the terminal running. */
  detach(options?: CallOptions): Promise<api.TerminalReply> {
    return untilKnown(this.#mesh, () => this.#mesh.call("terminal.detach", this.#target, options), options);
  }

  /** Ends the terminal and what runs in it. */
  close(options?: CallOptions): Promise<api.TerminalReply> {
    return untilKnown(this.#mesh, () => this.#mesh.call("terminal.close", this.#target, options), options);
  }
}

/** Repeats a request for as long as the sandbox does not answer. */
export async function untilKnown(
  mesh: Mesh,
  send: () => Promise<api.TerminalReply>,
  options: CallOptions | undefined,
): Promise<api.TerminalReply> {
  const retry = new Retry(options?.signal, mesh.bridges.retryForMs);
  for (;;) {
    const reply = await send();
    if (reply.status !== "unknown") return reply;
    const { message = "the sandbox did not answer", reason } = reply;
    await retry.after(new MeshError({ code: "unavailable", message, retryable: true, details: reason === "no_worker" ? { reason } : {} }));
  }
}
