// Messages that must outlast the page on which they arose.
import { X } from "lucide-react";
import { useSyncExternalStore } from "react";
import { IconButton } from "./parts.tsx";

const maxNotices = 3;

let notices: string[] = [];
const listeners = new Set<() => void>();

function show(texts: string[]): void {
  notices = texts;
  listeners.forEach((listener) => listener());
}

export const notify = (text: string) => show([...notices.filter((old) => old !== text), text].slice(-maxNotices));

function subscribe(listener: () => void): () => void {
  listeners.add(listener);
  return () => listeners.delete(listener);
}

export function Notices() {
  return useSyncExternalStore(subscribe, () => notices).map((text) => (
    <div key={text} className="banner" role="alert">
      <span className="grow">{text}</span>
      <IconButton icon={X} label="Dismiss" onClick={() => show(notices.filter((other) => other !== text))} />
    </div>
  ));
}
