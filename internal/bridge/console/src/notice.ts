import { button, fill, h } from "./dom.ts";

/**
 * Tells the user that an action was given up with its outcome unknown. It lies outside the page's content, because
 * leaving a page also gives up its actions.
 */
export const notice = h("div", { class: "row notice", role: "alert", hidden: "" });

/**
 * Sends a request that changes something. The client repeats it during an outage until the signal is aborted.
 * An attempt may have got through by then, so the user is told.
 */
export async function sendUntil<Reply>(
  signal: AbortSignal,
  what: string,
  send: (options: { signal: AbortSignal }) => Promise<Reply>,
): Promise<Reply> {
  const warn = () => {
    const text = `${what} was cancelled and will not be sent again. It may have happened already, if an attempt reached the mesh.`;
    fill(notice, h("span", "grow", text), button("Dismiss", "quiet", () => (notice.hidden = true)));
    notice.hidden = false;
  };
  signal.addEventListener("abort", warn);
  try {
    return await send({ signal });
  } finally {
    signal.removeEventListener("abort", warn);
  }
}
