import { useCallback, useEffect, useRef, useState } from "react";

/** It is longer than a double click. */
const holdMs = 600;
const lookEveryMs = 100;

/**
 * Keeps a press from answering a request that it was not aimed at. A request's buttons are held for a moment after they
 * appear, after another request comes or goes, and after new content has moved them while several are open.
 *
 * Put `buttons` on their element. `held` is for drawing them, and `isHeld` is exact at the time of a press.
 */
export function useHold() {
  const buttons = useRef<HTMLDivElement>(null);
  const last = useRef({ requests: 0, top: 0, contentHeight: 0, until: 0 });
  const [held, setHeld] = useState(true);

  const isHeld = useCallback(() => {
    const requests = document.querySelectorAll(".request.open").length;
    const top = buttons.current?.getBoundingClientRect().top ?? 0;
    const contentHeight = buttons.current?.closest(".thread")?.scrollHeight ?? 0;
    const before = last.current;
    const moved = requests !== before.requests || (requests > 1 && top !== before.top && contentHeight !== before.contentHeight);
    last.current = { requests, top, contentHeight, until: moved ? performance.now() + holdMs : before.until };
    const holding = performance.now() < last.current.until;
    setHeld(holding);
    return holding;
  }, []);

  useEffect(() => {
    const timer = setInterval(isHeld, lookEveryMs);
    return () => clearInterval(timer);
  }, [isHeld]);

  return { buttons, held, isHeld };
}
