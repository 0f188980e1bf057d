import { useCallback, useEffect, useRef, useState } from "react";

/** How close to the end counts as being there. */
const marginPx = 24;
/** How long after a key, a touch or the wheel a scroll still counts as the user's. */
const gestureMs = 700;

const isAtEnd = (box: HTMLElement) => box.scrollHeight - box.scrollTop - box.clientHeight <= marginPx;

/**
 * Keeps a scrolling box at its end while its content grows, until the user scrolls away. Only a gesture ends that, because
 * fast output and a virtual list both move the position by themselves. The content must be the box's one child.
 */
export function useFollow(initially = true) {
  const box = useRef<HTMLDivElement>(null);
  const following = useRef(initially);
  const gestureAt = useRef(-Infinity);
  const [away, setAway] = useState(!initially);

  const follow = useCallback((on: boolean) => {
    following.current = on;
    setAway(!on);
    if (!on) return;
    gestureAt.current = -Infinity;
    box.current?.scrollTo({ top: box.current.scrollHeight });
  }, []);

  useEffect(() => {
    const element = box.current;
    if (!element?.firstElementChild) return;
    const listening = new AbortController();
    const options = { signal: listening.signal, passive: true };
    let [held, top] = [false, element.scrollTop];
    for (const type of ["wheel", "touchmove", "keydown"])
      element.addEventListener(type, () => (gestureAt.current = performance.now()), options);
    element.addEventListener("pointerdown", () => (held = true), options);
    for (const type of ["pointerup", "pointercancel"]) addEventListener(type, () => (held = false), options);
    // What the user unfolds must stay where it is.
    element.addEventListener(
      "click",
      ({ target }) => target instanceof Element && target.closest("details:not([open]) > summary") && follow(false),
      options,
    );
    element.addEventListener(
      "scroll",
      () => {
        const rose = element.scrollTop < top;
        top = element.scrollTop;
        const atEnd = isAtEnd(element);
        if (atEnd && !rose && !following.current) follow(true);
        if (!atEnd && rose && (held || performance.now() - gestureAt.current < gestureMs)) follow(false);
      },
      options,
    );

    // If all of it turns out to fit, the box is still at its end. Its content is drawn a moment after the toggle.
    const recheck = () => setTimeout(() => isAtEnd(element) && follow(true), 100);
    element.addEventListener("toggle", recheck, { ...options, capture: true });

    const sizes = new ResizeObserver(() => following.current && element.scrollTo({ top: element.scrollHeight }));
    sizes.observe(element);
    sizes.observe(element.firstElementChild);
    return () => {
      listening.abort();
      sizes.disconnect();
    };
  }, [follow]);

  return { box, away, follow };
}
