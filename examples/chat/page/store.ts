import { useSyncExternalStore } from "react";

/** A value that any code can set, and that components can show. */
export function createStore<Value>(value: Value) {
  const listeners = new Set<() => void>();
  const subscribe = (listener: () => void) => {
    listeners.add(listener);
    return () => listeners.delete(listener);
  };
  return {
    useValue: () => useSyncExternalStore(subscribe, () => value),
    set(next: Value) {
      value = next;
      for (const listener of listeners) listener();
    },
  };
}

/** Returns the name under which the browser keeps something for this user, and not for the next who signs in. */
export const storageKey = (name: string) => `${document.documentElement.dataset.user}/${name}`;
