import { ArrowDown, CircleAlert } from "lucide-react";
import { useSyncExternalStore, type ReactNode } from "react";

interface Props {
  /** The user has scrolled away from the end. */
  away: boolean;
  follow: (on: boolean) => void;
  children?: ReactNode;
}

/** Returns the first open request, if none has its end in view. Queued messages and further output can both push one out. */
function unseenRequest(): HTMLElement | undefined {
  const requests = [...document.querySelectorAll<HTMLElement>(".request.open")];
  const inView = (request: HTMLElement) => {
    const [{ bottom }, view] = [request.getBoundingClientRect(), request.closest(".thread")?.getBoundingClientRect()];
    return view && bottom > view.top + 60 && bottom < view.bottom + 60;
  };
  return requests.some(inView) ? undefined : requests[0];
}

function lookOften(look: () => void): () => void {
  const timer = setInterval(look, 300);
  return () => clearInterval(timer);
}

/** What stays in view below the turns. */
export function Dock({ away, follow, children }: Props) {
  const unseen = useSyncExternalStore(lookOften, unseenRequest);
  const show = (request: HTMLElement) => {
    follow(false);
    request.focus({ preventScroll: true });
    request.scrollIntoView({ block: "end" });
  };
  return (
    <div className="dock">
      {unseen && (
        <button className="jump primary" onClick={() => show(unseen)}>
          <CircleAlert />
          The agent waits for an answer
        </button>
      )}
      {away && !unseen && (
        <button className="jump" onClick={() => follow(true)}>
          <ArrowDown />
          Go to the end
        </button>
      )}
      {children}
    </div>
  );
}
