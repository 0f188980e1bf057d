// The messages that the mesh has not taken yet. The browser keeps them, so that neither an outage nor a reload loses one.
import { get, update } from "idb-keyval";
import type { Words } from "./message.ts";
import { report } from "./notices.tsx";
import { createStore, storageKey } from "./store.ts";

export interface Letter extends Words {
  /** The mesh runs a message's id once, so it is safe to send a letter again. */
  id: string;
  /** It replaces the message with that id. */
  isEdit?: boolean;
  /** Why it was not taken. It then waits for the user. */
  refusal?: string;
}

const key = storageKey("outbox");
const letters = createStore<Letter[]>([]);
const tabs = new BroadcastChannel(key);

async function read(): Promise<Letter[]> {
  const stored = (await get<Letter[]>(key)) ?? [];
  letters.set(stored);
  return stored;
}

async function change(how: (stored: Letter[]) => Letter[]): Promise<void> {
  await update<Letter[]>(key, (stored = []) => how(stored));
  await read();
  tabs.postMessage("changed");
}

tabs.onmessage = () => read();
read().catch(report);

export const outbox = {
  read,
  useLetters: letters.useValue,
  put: (letter: Letter, replacedId = letter.id) => change((stored) => [...stored.filter(({ id }) => id !== replacedId), letter]),
  refuse: (id: string, refusal: string) => change((stored) => stored.map((letter) => (letter.id === id ? { ...letter, refusal } : letter))),
  remove: (id: string) => change((stored) => stored.filter((letter) => letter.id !== id)),
};
