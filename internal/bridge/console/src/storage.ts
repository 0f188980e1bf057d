// Values that outlast a reload. Those in `shared` are the same in every tab.
import { useMemo, useSyncExternalStore } from "react";

const prefix = "agentmesh.";
const listeners = new Set<() => void>();
const announce = () => listeners.forEach((listener) => listener());

class Store {
  readonly #storage: Storage;
  /** What the browser had no room for. It lasts as long as the page. */
  readonly #overflow = new Map<string, string>();

  constructor(storage: Storage) {
    this.#storage = storage;
  }

  get(key: string): string | undefined {
    return this.#overflow.get(key) ?? this.#storage.getItem(prefix + key) ?? undefined;
  }

  set(key: string, value: string | undefined): void {
    this.#overflow.delete(key);
    try {
      if (value === undefined) this.#storage.removeItem(prefix + key);
      else this.#storage.setItem(prefix + key, value);
    } catch {
      if (value !== undefined) this.#overflow.set(key, value);
    }
    announce();
  }

  /** Returns the keys that begin with the given text, in order. */
  keys(beginning: string): string[] {
    const stored = Object.keys(this.#storage).flatMap((key) => (key.startsWith(prefix) ? [key.slice(prefix.length)] : []));
    return [...new Set([...stored, ...this.#overflow.keys()])].filter((key) => key.startsWith(beginning)).sort();
  }
}

export const shared = new Store(localStorage);
export const ofTab = new Store(sessionStorage);

addEventListener("storage", announce);
// A page that the browser kept in its history has missed the events of that time.
addEventListener("pageshow", announce);

export function onStorageChange(listener: () => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

/** Returns text from the stores, and renders again when that changes. */
export function useStored<Text extends string | undefined>(read: () => Text): Text {
  return useSyncExternalStore(onStorageChange, read);
}

/** Everything that the user has written and not yet sent has a key with this beginning. Signing out deletes it. */
export const unsent = "unsent.";

/** Changes a draft, whether or not it is on the page. */
export function changeDraft<Value>(name: string, empty: Value, change: (old: Value) => Value): void {
  const old = shared.get(unsent + name);
  const text = JSON.stringify(change(old ? (JSON.parse(old) as Value) : empty));
  shared.set(unsent + name, text === JSON.stringify(empty) ? undefined : text);
}

/** Returns a draft, and a function that changes it. `empty` stands for a draft that does not exist. */
export function useDraft<Value>(name: string, empty: Value): [Value, (change: (old: Value) => Value) => void] {
  const text = useStored(() => shared.get(unsent + name));
  const draft = useMemo(() => (text ? (JSON.parse(text) as Value) : empty), [text, empty]);
  return [draft, (change) => changeDraft(name, empty, change)];
}
