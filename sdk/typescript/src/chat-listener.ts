import type { Bridges } from "./bridges.ts";
import { chunksOf, type Opening } from "./chunks.ts";
import type { ChatChunk, ChatMetadata } from "./message.ts";

type Controller = ReadableStreamDefaultController<ChatChunk>;

/** One answer on its way to `useChat`. It is in the set of listeners until its stream has ended. */
export class Listener {
  /** What the stream's first chunk said. */
  about: ChatMetadata | undefined;
  /** Resolves once the message has been refused, or its stream has ended. */
  readonly ended: Promise<unknown>;
  readonly #all: Set<Listener>;
  readonly #chatId: string;
  readonly #messageId: string | undefined;
  readonly #cancelled = new AbortController();
  #droppedUntil: Promise<unknown> | undefined;

  constructor(all: Set<Listener>, chatId: string, messageId?: string) {
    this.#all = all.add(this);
    this.#chatId = chatId;
    this.#messageId = messageId;
    this.ended = new Promise((resolve) => this.#cancelled.signal.addEventListener("abort", resolve));
  }

  /** Reports whether the answer belongs to a chat, but not to the messages which that chat keeps. */
  isStale(chatId: string, keptIds: string[]): boolean {
    return chatId === this.#chatId && !keptIds.some((id) => id === this.#messageId || id === this.about?.runId);
  }

  /**
   * Passes on no more chunks, and ends the stream once the request that replaces it has settled. `useChat` becomes ready
   * and forgets its error at the end of any stream, so this returns only when it has had time to see that end.
   */
  async dropUntil(replacement: Promise<unknown>): Promise<void> {
    this.#droppedUntil = replacement.catch(() => undefined);
    if (this.about) this.#cancelled.abort(); // A message that is still being sent must arrive, so that it can be taken back.
    await this.#droppedUntil;
    await new Promise((resolve) => setTimeout(resolve));
  }

  /** Reports whether the page is getting another answer of this chat. */
  #isBehindAnother(): boolean {
    return [...this.#all].some((other) => other !== this && other.#chatId === this.#chatId && other.about && !other.#droppedUntil);
  }

  /**
   * Waits for the first chunk, so that a refusal is thrown from here. With `isFollowed`, the stream of a queued answer ends
   * after that chunk, and the follower resumes it in its turn. A browser has only six connections to a host, and a queue
   * that held them all would leave none for a stop or an approval.
   */
  async open(
    bridges: Bridges,
    caller: AbortSignal | undefined,
    opening: (signal: AbortSignal) => Opening | Promise<Opening>,
    isFollowed = false,
  ): Promise<ReadableStream<ChatChunk>> {
    const signal = AbortSignal.any(caller ? [caller, this.#cancelled.signal] : [this.#cancelled.signal]);
    try {
      const chunks = chunksOf(bridges, await opening(signal), signal);
      const first = await chunks.next();
      if (first.value?.type === "start") this.about = first.value.messageMetadata;
      if (this.#droppedUntil) this.#cancelled.abort();
      if (isFollowed && this.#isBehindAnother()) await chunks.return();
      return new ReadableStream({
        start: (controller) => this.#pass(controller, Promise.resolve(first)),
        pull: (controller) => this.#pass(controller, chunks.next()),
        cancel: async () => {
          this.#end();
          await chunks.return();
        },
      });
    } catch (error) {
      this.#end();
      throw error;
    }
  }

  async #pass(controller: Controller, coming: Promise<IteratorResult<ChatChunk, void>>): Promise<void> {
    const next = await coming.catch((error: unknown) => {
      this.#end();
      if (!this.#droppedUntil) throw error;
    });
    if (next?.value && !this.#droppedUntil) return controller.enqueue(next.value);
    this.#end();
    await this.#droppedUntil;
    controller.close();
  }

  #end(): void {
    this.#all.delete(this);
    this.#cancelled.abort();
  }
}
