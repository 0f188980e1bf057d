// What the whole page must know: that there is an outage, or that something which the user asked for has failed.
import { X } from "lucide-react";
import { createStore } from "./store.ts";

export const meshAnswers = createStore(true);
export const serverAnswers = createStore(true);
const problem = createStore("");

export const report = (error: Error) => problem.set(error.message);

export function Notices() {
  const connected = [meshAnswers.useValue(), serverAnswers.useValue()].every(Boolean);
  const message = problem.useValue();
  return (
    <div>
      {!connected && (
        <p className="notice" role="alert">
          The connection is lost. Your messages are kept, and go out when it is back.
        </p>
      )}
      {message && (
        <p className="notice failure" role="alert">
          {message}
          <button className="quiet" aria-label="Dismiss" onClick={() => problem.set("")}>
            <X />
          </button>
        </p>
      )}
    </div>
  );
}
