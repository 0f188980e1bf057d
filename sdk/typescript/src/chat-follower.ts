import { Changes } from "./chat-changes.ts";
import { branchOf, isOpen, loadExchanges } from "./chat-history.ts";
import type { Turn } from "./contract.ts";
import { MeshError } from "./errors.ts";
import type { Mesh } from "./mesh.ts";
import type { ChatMetadata } from "./message.ts";

interface Message {
  id: string;
  role: string;
  metadata?: unknown;
  parts: { type: string; text?: string; filename?: string }[];
}

/** As much of the AI SDK's `Chat` as `follow` uses. */
export interface FollowedChat {
  readonly id: string;
  messages: Message[];
  resumeStream(): Promise<void>;
}

export interface FollowOptions {
  signal?: AbortSignal | undefined;
  /** As for `history`. */
  keepUndone?: boolean | undefined;
  /** How often to look for what has happened elsewhere. It defaults to 2 s. */
  everyMs?: number | undefined;
}

/** What a follower needs of its transport. */
interface Transport {
  turns(signal: AbortSignal): Promise<Turn[]>;
  /** Settles once every message that was sent is a turn or has been refused. Each new message replaces it. */
  sending(): Promise<unknown>;
  /** Reports whether the page is getting a run's answer. */
  streams(runId: string): boolean;
  noteShown(turns: Turn[]): void;
}

const about = (message: Message | undefined) => message?.metadata as ChatMetadata | undefined;
const outlineOf = ({ parts }: Message) => JSON.stringify(parts.map(({ text, filename }) => text ?? filename));

/** Keeps one chat's messages equal to its turns, and has the chat listen to the turn that runs. */
export class Follower {
  readonly #mesh: Mesh;
  readonly #chat: FollowedChat;
  readonly #transport: Transport;
  readonly #options: FollowOptions;
  readonly #signal: AbortSignal;
  readonly #changes: Changes;
  #resuming = false;

  constructor(mesh: Mesh, environmentId: string, chat: FollowedChat, transport: Transport, options: FollowOptions) {
    this.#mesh = mesh;
    this.#chat = chat;
    this.#transport = transport;
    this.#options = options;
    this.#signal = options.signal ?? new AbortController().signal;
    this.#changes = new Changes(mesh, environmentId, chat.id);
  }

  refresh(): void {
    this.#changes.suspect();
  }

  async run(): Promise<void> {
    const signal = this.#signal;
    let behind = false;
    while (!signal.aborted) {
      try {
        behind = (await this.#changes.look(signal)) || behind;
        while (behind) behind = !(await this.#catchUp());
      } catch (error) {
        if (!signal.aborted && !(error instanceof MeshError && error.retryable)) throw error;
      }
      await this.#changes.pause(this.#options.everyMs ?? 2000, signal);
    }
  }

  /** Returns false, and changes nothing, if the page has sent a message meanwhile, which the turns that it read may lack. */
  async #catchUp(): Promise<boolean> {
    const sending = this.#transport.sending();
    await sending;
    const turns = await this.#transport.turns(this.#signal);
    const shown = branchOf(turns).filter(({ undone }) => this.#options.keepUndone || !undone);
    const kept = this.#upToDate(shown);
    const exchanges = await loadExchanges(this.#mesh.bridges, shown, this.#signal, (runId) => kept.has(runId));
    if (sending !== this.#transport.sending()) return false;

    const own = this.#messagesById();
    const messages = exchanges.flatMap(([question, answer]) => {
      // The page's own question holds its files, which the mesh's may only name. It stays unless another tab has edited it.
      const asked = own.get(question.id);
      return [asked && outlineOf(asked) === outlineOf(question) ? asked : question, (kept.has(answer.id) && own.get(answer.id)) || answer];
    });
    const before = this.#chat.messages;
    if (messages.length !== before.length || messages.some((message, i) => message !== before[i])) this.#chat.messages = messages;
    this.#transport.noteShown(turns);
    this.#listenTo(turns.find(isOpen));
    return true;
  }

  /** Returns the runs whose answers the page has as they stand, or is getting. */
  #upToDate(turns: Turn[]): Set<string> {
    const own = this.#messagesById();
    const isUpToDate = (turn: Turn) => {
      const { runId } = turn.controlRef;
      const answer = about(own.get(runId));
      if (turn.undone || answer?.undone) return turn.undone && answer?.undone;
      return isOpen(turn) || answer?.status || this.#transport.streams(runId);
    };
    return new Set(turns.filter(isUpToDate).map(({ controlRef }) => controlRef.runId));
  }

  #messagesById(): Map<string, Message> {
    return new Map(this.#chat.messages.map((message) => [message.id, message]));
  }

  /** The AI SDK resumes one stream at a time, so a queued turn waits here until the answer before it has ended. */
  #listenTo(turn: Turn | undefined): void {
    if (!turn || this.#resuming || this.#transport.streams(turn.controlRef.runId)) return;
    this.#resuming = true;
    void this.#chat.resumeStream().finally(() => {
      this.#resuming = false;
      // A stream that has broken off is left to the next look, so that one which keeps failing makes no busy loop.
      if (about(this.#messagesById().get(turn.controlRef.runId))?.status) this.refresh();
    });
  }
}
