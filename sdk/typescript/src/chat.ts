import { chunksOf, openingFor, type Opening } from "./chunks.ts";
import type { Turn, TurnInput } from "./contract.ts";
import { nullIf, refusal } from "./errors.ts";
import type { CallOptions, Grant, Mesh } from "./mesh.ts";
import { messageOf, type ChatChunk, type ChatMessage, type ChatPart } from "./message.ts";

/** The members of a turn that do not follow from a chat. */
export type ChatTurnOptions = Omit<TurnInput, "prompt" | "parts" | "turnId" | "sessionId" | "controlRef" | "lastEventId">;

interface Send {
  chatId: string;
  trigger: string;
  messages: readonly object[];
  abortSignal: AbortSignal | undefined;
  /** Its member `turn` adds to the transport's own options. */
  body?: object;
}

/** How many turns `history` loads at once. This leaves two of a browser's six connections to a host free. */
const historyConnections = 4;

/** A transport for the AI SDK's `useChat`. A chat is a session of one environment, and each message is a turn. */
export class MeshChatTransport {
  readonly resumeStreamIsReplay = true;
  readonly #mesh: Mesh;
  readonly #environmentId: string;
  readonly #turn: ChatTurnOptions;
  /** The runs whose whole message the page has from `history`. */
  readonly #loaded = new Set<string>();
  /** Settles once the last message that was sent is a turn, or has been refused. */
  #sending: Promise<unknown> = Promise.resolve();
  /** For each approval whose answer is being sent, the controller that aborts that answer. */
  readonly #answering = new Map<string, AbortController>();

  constructor(mesh: Mesh, environmentId: string, turn: ChatTurnOptions = {}) {
    this.#mesh = mesh;
    this.#environmentId = environmentId;
    this.#turn = turn;
  }

  sendMessages({ chatId, trigger, messages, abortSignal, body }: Send): Promise<ReadableStream<ChatChunk>> {
    const turn = { ...this.#turn, ...(body as { turn?: ChatTurnOptions } | undefined)?.turn };
    const path = `/v1/environments/${encodeURIComponent(this.#environmentId)}/chat`;
    const stream = this.#open({ path, body: { id: chatId, trigger, messages: messages.slice(-1), turn } }, abortSignal);
    this.#sending = stream.catch(() => undefined);
    return stream;
  }

  /** Replays the chat's open turn, or else its last, which may have ended while the page was loading. */
  async reconnectToStream(
    { chatId, abortSignal }: { chatId: string; abortSignal?: AbortSignal },
  ): Promise<ReadableStream<ChatChunk> | null> {
    const turns = await this.#turns(chatId, abortSignal);
    const runId = (turns.find(isOpen) ?? turns.at(-1))?.controlRef.runId;
    return runId && !this.#loaded.has(runId) ? this.#open(openingFor(runId), abortSignal) : null;
  }

  /** Returns the chat so far, for `useChat`'s `messages`. An answer in progress is empty, for `resume` to fill. */
  async history(chatId: string, { signal }: CallOptions = {}): Promise<ChatMessage[]> {
    const turns = await this.#turns(chatId, signal);
    const messages: ChatMessage[] = [];
    while (turns.length > 0) {
      const batch = turns.splice(0, historyConnections);
      const pairs = batch.map(async (turn) => [questionOf(chatId, turn), await this.#answerOf(turn, signal)]);
      messages.push(...(await Promise.all(pairs)).flat());
    }
    return messages;
  }

  /** Cancels the chat's open turns. `useChat`'s own `stop` only stops listening, as closing the page does. */
  async stop(chatId: string): Promise<void> {
    await this.#sending;
    // Cancel the last turn first, so that a queued turn does not start when the one before it ends.
    for (const turn of (await this.#turns(chatId)).filter(isOpen).reverse()) await this.#mesh.cancel(turn.controlRef.runId);
  }

  /**
   * Answers a tool part in the state `approval-requested`. The open stream then shows the answer, in every tab.
   * An earlier answer to it that is still being sent is given up, and fails as `outcome_unknown`.
   */
  async approve(approvalId: string, answer: boolean | Grant = true): Promise<void> {
    const slash = approvalId.indexOf("/");
    const grant = grantOf(answer);
    const replaced = refusal("outcome_unknown", "a later answer has replaced this one, which may have reached the mesh already");
    this.#answering.get(approvalId)?.abort(replaced);
    const controller = new AbortController();
    this.#answering.set(approvalId, controller);
    try {
      await this.#mesh.grant(approvalId.slice(0, slash), approvalId.slice(slash + 1), grant, controller);
    } finally {
      if (!controller.signal.aborted) this.#answering.delete(approvalId);
    }
  }

  async #turns(sessionId: string, signal?: AbortSignal): Promise<Turn[]> {
    const turns: Turn[] = [];
    for await (const turn of this.#mesh.turns({ environmentId: this.#environmentId, sessionId }, { signal })) turns.push(turn);
    return turns;
  }

  async #answerOf(turn: Turn, signal: AbortSignal | undefined): Promise<ChatMessage> {
    const { runId } = turn.controlRef;
    if (isOpen(turn)) return { id: runId, role: "assistant", metadata: { runId }, parts: [] };
    const message = await messageOf(runId, chunksOf(this.#mesh.bridges, openingFor(runId), signal)).catch(nullIf("cursor_expired"));
    this.#loaded.add(runId);
    return message ?? { id: runId, role: "assistant", metadata: { runId, status: turn.status }, parts: [] };
  }

  /** Waits for the first chunk, so that a refusal is thrown from here. */
  async #open(opening: Opening, caller: AbortSignal | undefined): Promise<ReadableStream<ChatChunk>> {
    const cancelled = new AbortController();
    const chunks = chunksOf(this.#mesh.bridges, opening, AbortSignal.any(caller ? [caller, cancelled.signal] : [cancelled.signal]));
    const first = await chunks.next();
    const pass = (controller: ReadableStreamDefaultController<ChatChunk>, next: IteratorResult<ChatChunk, void>) =>
      next.done ? controller.close() : controller.enqueue(next.value);
    return new ReadableStream({
      start: (controller) => pass(controller, first),
      pull: async (controller) => pass(controller, await chunks.next()),
      cancel: async () => {
        cancelled.abort();
        await chunks.return();
      },
    });
  }
}

const isOpen = ({ status }: Turn) => status === "queued" || status === "starting" || status === "running";

function grantOf(answer: boolean | Grant): Grant {
  if (typeof answer === "string") return answer;
  return answer ? "allow_once" : "deny";
}

function questionOf(chatId: string, turn: Turn): ChatMessage {
  const { turnId, controlRef, prompt = "", parts = [{ type: "text", text: prompt }] } = turn;
  return {
    id: turnId?.startsWith(`${chatId}/`) ? turnId.slice(chatId.length + 1) : `${controlRef.runId}/prompt`,
    role: "user",
    parts: parts.map(({ type, text = "", mediaType = "application/octet-stream", url = "", filename }): ChatPart => {
      return type === "text" ? { type, text } : { type: "file", mediaType, url, ...(filename && { filename }) };
    }),
  };
}
