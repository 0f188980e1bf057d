// All that the page can do with its app. The conversation, the diffs and Undo go straight to the mesh, with a scoped token.
import { Mesh, MeshChatTransport, type BudgetReply, type DiffReply } from "@agentmesh/client";
import { Chat } from "@ai-sdk/react";
import { generateId } from "ai";
import type { App } from "../server/apps.ts";
import { api } from "./api.ts";
import { partsOf, wordsOf, type Message } from "./message.ts";
import { meshAnswers, report } from "./notices.tsx";
import { outbox, type Letter } from "./outbox.ts";

const chatId = "main";
const flushEveryMs = 5000;

export class Project {
  readonly app: App;
  readonly transport: MeshChatTransport;
  readonly chat: Chat<Message>;
  readonly #mesh: Mesh;
  /** The letters that are on their way from this tab. */
  readonly #underWay = new Set<string>();

  static async open(): Promise<Project> {
    const project = new Project(await api<App>("app"));
    project.chat.messages = await project.transport.history(chatId, { keepUndone: true });
    project.transport.follow(project.chat, { keepUndone: true }).catch(report);
    project.#flush({ opening: true }).catch(report);
    setInterval(() => project.#flush({ opening: false }).catch(report), flushEveryMs);
    return project;
  }

  private constructor(app: App) {
    this.app = app;
    const token = () => api<{ token: string }>(`apps/${app.id}/token`);
    this.#mesh = new Mesh({ url: app.bridges, token, retryForMs: Infinity, onConnection: meshAnswers.set });
    this.transport = new MeshChatTransport(this.#mesh, app.id, {
      canAnswer: ["permission", "question", "plan"],
      interactionTimeoutMs: 30 * 60_000,
    });
    this.chat = new Chat<Message>({
      id: chatId,
      transport: {
        resumeStreamIsReplay: true,
        reconnectToStream: (request) => this.transport.reconnectToStream(request),
        sendMessages: (request) => this.#track(request.messages.at(-1)?.id ?? "", this.transport.sendMessages(request)),
      },
    });
  }

  /** Sends a letter of the outbox. While the agent is at work, the mesh queues it. */
  async send({ id, isEdit, ...words }: Letter): Promise<void> {
    if (this.#underWay.has(id)) return;
    if (isEdit && !this.chat.messages.some((message) => message.id === id)) {
      // Its message has left the chat, so it goes as a new one. The mesh would refuse the old id with other words.
      const letter = { ...words, id: generateId() };
      await outbox.put(letter, id);
      return this.send(letter);
    }
    this.#underWay.add(id);
    const parts = partsOf(id, words, this.app.scripted);
    this.chat.sendMessage(isEdit ? { parts, messageId: id } : { id, parts }).catch(report);
  }

  /** Settles a letter when the mesh has taken or refused it. */
  #track<Stream>(id: string, answer: Promise<Stream>): Promise<Stream> {
    // Retry sends no letter, so it must leave alone a refused edit of the same message.
    if (!this.#underWay.has(id)) {
      answer.catch(report);
      return answer;
    }
    const refused = (error: Error) => outbox.refuse(id, error.message);
    answer
      .then(() => outbox.remove(id), refused)
      .catch(report)
      .finally(() => this.#underWay.delete(id));
    return answer;
  }

  /** Sends the letters from before this page had its app, and those of a tab that has been closed. */
  async #flush({ opening }: { opening: boolean }): Promise<void> {
    for (const letter of await outbox.read()) {
      if (letter.refusal || this.#underWay.has(letter.id)) continue;
      const hasArrived = this.chat.messages.some((message) => message.id === letter.id && wordsOf(message).text === letter.text);
      if (hasArrived) await outbox.remove(letter.id);
      else if (!letter.isEdit) await this.send(letter);
      // An edit takes back all that came after its message, which by now may be more than the user meant.
      else if (opening) await outbox.refuse(letter.id, "The page was closed before this edit was sent.");
    }
  }

  stop(): Promise<void> {
    return this.transport.stop(chatId);
  }

  diff(runId: string): Promise<DiffReply> {
    return this.#mesh.diff({ environmentId: this.app.id, runId });
  }

  /** Puts the files and the agent's memory back to before a turn. */
  async undo(runId: string): Promise<void> {
    await this.#mesh.restore({ environmentId: this.app.id, beforeRunId: runId, protectOtherWork: true });
    this.transport.refresh();
  }

  /** Takes back the undo that took a turn back. */
  async redo(runId: string): Promise<void> {
    const { undoneBy, result } = await this.#mesh.call("turn.get", { runId });
    const snapshotId = undoneBy ?? result?.snapshotId;
    if (!snapshotId) throw new Error("This turn has no saved files to go back to.");
    await this.#mesh.restore({ environmentId: this.app.id, snapshotId });
    this.transport.refresh();
  }

  budget(): Promise<BudgetReply> {
    return api(`apps/${this.app.id}/budget`);
  }

  preview(): Promise<{ url: string }> {
    return api(`apps/${this.app.id}/preview`);
  }
}
