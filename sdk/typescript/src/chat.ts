import { fitted } from "./attachments.ts";
import { Follower, type FollowedChat, type FollowOptions } from "./chat-follower.ts";
import { branchOf, isOpen, loadExchanges, messageIdOf } from "./chat-history.ts";
import { Listener } from "./chat-listener.ts";
import { openingFor } from "./chunks.ts";
import type { Budget, Part, Turn, TurnInput } from "./contract.ts";
import { refusal } from "./errors.ts";
import type { Answer, CallOptions, Grant, Mesh } from "./mesh.ts";
import type { ChatChunk, ChatMessage } from "./message.ts";

type TurnMembers = Omit<TurnInput, "prompt" | "parts" | "turnId" | "sessionId" | "controlRef" | "lastEventId">;

interface SendOptions {
  /** A message stops the answer in progress, instead of waiting behind it. */
  interrupt?: boolean;
  /** How long each of the agent's requests waits for its answer. */
  interactionTimeoutMs?: number;
  /** Limits what each answer spends on models. */
  budget?: Budget;
  /** The kinds of request that the page shows. The default is only `permission`. */
  canAnswer?: ("permission" | "question" | "plan")[];
}

/** How a chat's messages are sent, and the members of their turns that do not follow from the chat. */
export type ChatTurnOptions = SendOptions & TurnMembers;

export interface HistoryOptions extends CallOptions {
  /** Keeps the turns that a restore has taken back. Their answers have `undone` in their metadata, and no parts. */
  keepUndone?: boolean | undefined;
}

/** As much of the AI SDK's message as is sent. */
interface Sent {
  id: string;
  role: string;
  parts: Part[];
}

interface Send {
  chatId: string;
  trigger: string;
  messageId?: string | undefined;
  messages: readonly object[];
  abortSignal: AbortSignal | undefined;
  /** It can replace the transport's `SendOptions`, and its member `turn` adds to the others. */
  body?: object;
}

/** A transport for the AI SDK's `useChat`. A chat is a session of one environment, and each message is a turn. */
export class MeshChatTransport {
  readonly resumeStreamIsReplay = true;
  readonly #mesh: Mesh;
  readonly #environmentId: string;
  readonly #options: ChatTurnOptions;
  /** The runs that `history` has dealt with, so that the page has their whole message or needs none. */
  readonly #loaded = new Set<string>();
  readonly #listeners = new Set<Listener>();
  /** For each chat, the ids of the user's messages that the page has had, without those that have been edited away. */
  readonly #shown = new Map<string, string[]>();
  /** Settles once the last message that was sent is a turn, or has been refused. */
  #sending: Promise<unknown> = Promise.resolve();
  /** For each request whose answer is being sent, the controller that aborts that answer. */
  readonly #answering = new Map<string, AbortController>();
  /** Each follower, with the id of its chat. */
  readonly #followers = new Map<Follower, string>();
  readonly #fileUrls = new Map<string, Promise<string>>();

  constructor(mesh: Mesh, environmentId: string, options: ChatTurnOptions = {}) {
    this.#mesh = mesh;
    this.#environmentId = environmentId;
    this.#options = options;
  }

  async sendMessages(send: Send): Promise<ReadableStream<ChatChunk>> {
    const ids = (send.messages as Sent[]).map(({ id }) => id);
    const redoes = isRedo(send);
    // useChat has dropped the answers after this message, and would put back any of them that got another chunk.
    const stale = [...this.#listeners].filter((listener) => redoes && listener.isStale(send.chatId, ids.slice(0, -1)));
    const listener = new Listener(this.#listeners, send.chatId, ids.at(-1));
    const shown = this.#shown.get(send.chatId) ?? [];
    const at = shown.indexOf(ids.at(-1) ?? "");
    const stream = this.#post(send, redoes && at >= 0 ? shown.slice(at + 1) : undefined, listener, this.#sending);
    const remember = () => this.#shown.set(send.chatId, userIds(send.messages as Sent[]));
    // The later messages of an edit that is refused are still in effect.
    if (redoes) stream.then(remember, () => undefined);
    else remember();
    this.#sending = Promise.allSettled([this.#sending, stream]).then(() => undefined);
    void listener.ended.then(() => this.refresh());
    await Promise.all(stale.map((old) => old.dropUntil(stream)));
    return stream;
  }

  async #post(send: Send, drops: string[] | undefined, listener: Listener, earlier: Promise<unknown>) {
    const { chatId, trigger, messageId, messages, abortSignal, body } = send;
    const { interrupt, interactionTimeoutMs, budget, canAnswer, ...turn } = this.#options;
    const own = (body ?? {}) as SendOptions & { turn?: TurnMembers };
    const { id, role, parts } = (messages.at(-1) ?? {}) as Partial<Sent>;
    const opening = async (signal: AbortSignal) => {
      const message = await fitted(this.#mesh.bridges, this.#environmentId, { parts: role === "user" ? (parts ?? []) : [] }, { signal });
      await earlier; // A message must not overtake one whose files are still on their way.
      return {
        path: `/v1/environments/${encodeURIComponent(this.#environmentId)}/chat`,
        body: {
          id: chatId,
          ...(isRedo(send) ? { ...(await this.#redoOf(send, signal)), drops } : { trigger, messageId }),
          // The chat routes take an image as a file, as the AI SDK sends it.
          messages: [{ id, role, parts: message.parts?.map((part) => (part.type === "image" ? { ...part, type: "file" } : part)) }],
          turn: { ...turn, ...own.turn },
          interrupt: own.interrupt ?? interrupt,
          interactionTimeoutMs: own.interactionTimeoutMs ?? interactionTimeoutMs,
          budget: own.budget ?? budget,
          canAnswer: own.canAnswer ?? canAnswer,
        },
      };
    };
    return listener.open(this.#mesh.bridges, abortSignal, opening, [...this.#followers.values()].includes(chatId));
  }

  /** Names the turn that an edit or a regenerate replaces. That makes a retry, or another tab's request, a repeat of this one. */
  async #redoOf({ chatId, trigger, messageId, messages }: Send, signal: AbortSignal) {
    const { id } = messages.at(-1) as Sent;
    const latest = (await this.#turns(chatId, signal)).reverse().find((turn) => messageIdOf(turn) === id);
    // A message that never arrived has no answer to regenerate.
    return latest ? { trigger, messageId, replacesRunId: latest.controlRef.runId } : { trigger: "submit-message", messageId: id };
  }

  /** Replays the chat's open turn, or else its last that is not undone, which may have ended while the page was loading. */
  async reconnectToStream(
    { chatId, abortSignal }: { chatId: string; abortSignal?: AbortSignal },
  ): Promise<ReadableStream<ChatChunk> | null> {
    const turns = await this.#turns(chatId, abortSignal);
    const open = turns.find(isOpen);
    for (const { controlRef } of open ? [open] : turns.reverse()) {
      if (this.#loaded.has(controlRef.runId)) return null;
      const listener = new Listener(this.#listeners, chatId);
      const stream = await listener.open(this.#mesh.bridges, abortSignal, () => openingFor(controlRef.runId));
      if (!listener.about?.undone) return stream;
      await stream.cancel();
    }
    return null;
  }

  /**
   * Returns the chat as it stands, for `useChat`'s `messages`, without what has been edited away or undone.
   * An answer in progress is empty, for `resume` to fill.
   */
  async history(chatId: string, { signal, keepUndone }: HistoryOptions = {}): Promise<ChatMessage[]> {
    const turns = await this.#turns(chatId, signal);
    const exchanges = await loadExchanges(this.#mesh.bridges, branchOf(turns), signal);
    const messages = exchanges.filter(([, answer]) => keepUndone || !answer.metadata?.undone).flat();
    this.#noteShown(chatId, turns, messages);
    return messages;
  }

  #noteShown(chatId: string, turns: Turn[], messages: readonly { id: string; role: string }[]): void {
    for (const turn of turns) if (!isOpen(turn)) this.#loaded.add(turn.controlRef.runId);
    this.#shown.set(chatId, userIds(messages));
  }

  /**
   * Keeps a `Chat` of the AI SDK in step with the mesh, in place of `resume`. The chat gets the messages of other tabs, each
   * queued answer as its turn comes, and each undo. It loses a message that is refused. This outlasts any outage: it returns
   * when the signal aborts, and throws only what no retry can mend.
   */
  async follow(chat: FollowedChat, options: FollowOptions = {}): Promise<void> {
    const follower = new Follower(this.#mesh, this.#environmentId, chat, {
      turns: (signal) => this.#turns(chat.id, signal),
      sending: () => this.#sending,
      streams: (runId) => [...this.#listeners].some(({ about }) => about?.runId === runId),
      noteShown: (turns) => this.#noteShown(chat.id, turns, chat.messages),
    }, options);
    this.#followers.set(follower, chat.id);
    await follower.run().finally(() => this.#followers.delete(follower));
  }

  /** Has `follow` look at the mesh now, as after the page's own restore. */
  refresh(): void {
    for (const follower of this.#followers.keys()) follower.refresh();
  }

  /**
   * Returns a URL at which the page can show a file part. A large file of `history` is an attachment, which this fetches
   * once and keeps for as long as the page. Any other part's URL is returned as it is.
   */
  fileUrl(part: { url: string; mediaType?: string }): Promise<string> {
    if (!part.url.startsWith("attachment:")) return Promise.resolve(part.url);
    const key = `${part.url} ${part.mediaType}`;
    const known = this.#fileUrls.get(key);
    if (known) return known;
    const url = this.#mesh.attachment(this.#environmentId, part).then((blob) => URL.createObjectURL(blob));
    url.catch(() => this.#fileUrls.delete(key));
    this.#fileUrls.set(key, url);
    return url;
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
  approve(approvalId: string, answer: boolean | Grant = true): Promise<void> {
    return this.answer(approvalId, { grant: [grantOf(answer)] });
  }

  /**
   * Answers a `data-interaction` part as `approve` does a tool, with a value for each field by its name. A choice is an
   * array. Values that do not fit are refused as `invalid_argument`, and the request stays open.
   */
  answer(id: string, values: Answer = {}): Promise<void> {
    return this.#respond(id, (runId, requestId, options) => this.#mesh.answer(runId, requestId, values, options));
  }

  /** Leaves a question unanswered, or rejects a plan. */
  decline(id: string): Promise<void> {
    return this.#respond(id, (runId, requestId, options) => this.#mesh.decline(runId, requestId, options));
  }

  async #respond(id: string, send: (runId: string, requestId: string, options: CallOptions) => Promise<void>): Promise<void> {
    const slash = id.indexOf("/");
    const replaced = refusal("outcome_unknown", "a later answer has replaced this one, which may have reached the mesh already");
    this.#answering.get(id)?.abort(replaced);
    const controller = new AbortController();
    this.#answering.set(id, controller);
    try {
      await send(id.slice(0, slash), id.slice(slash + 1), controller);
    } finally {
      if (!controller.signal.aborted) this.#answering.delete(id);
    }
  }

  async #turns(sessionId: string, signal?: AbortSignal): Promise<Turn[]> {
    const turns: Turn[] = [];
    for await (const turn of this.#mesh.turns({ environmentId: this.#environmentId, sessionId }, { signal })) turns.push(turn);
    return turns;
  }
}

/** Reports whether a request may be for a message that has had its turn. */
function isRedo({ trigger, messageId, messages }: Send): boolean {
  const last = messages.at(-1) as Sent | undefined;
  return last !== undefined && (trigger === "regenerate-message" || messageId === last.id);
}

const userIds = (messages: readonly { id: string; role: string }[]) => messages.filter(({ role }) => role === "user").map(({ id }) => id);

function grantOf(answer: boolean | Grant): Grant {
  if (typeof answer === "string") return answer;
  return answer ? "allow_once" : "deny";
}
