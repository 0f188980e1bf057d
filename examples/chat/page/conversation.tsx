import { generateId } from "ai";
import { ArrowDown } from "lucide-react";
import { useEffect, type ReactNode } from "react";
import { useStickToBottom } from "use-stick-to-bottom";
import { Answer } from "./answer.tsx";
import { isAnswer, isInEffect, isOpen, isUndone, type Message } from "./message.ts";
import { report } from "./notices.tsx";
import { outbox, type Letter } from "./outbox.ts";
import type { Project } from "./project.ts";
import { Question, Unsent } from "./question.tsx";

const ideas = ["Build a to-do list and call it Groceries", "Add a clock and make it green", "Add a counter"];

interface Props {
  project: Project | undefined;
  messages: Message[];
  onSend(letter: Letter): Promise<void>;
  onShowChanges(runId: string): void;
  children: ReactNode;
}

/** The messages. They follow the newest output, unless the user has scrolled up. */
export function Conversation({ project, messages, onSend, onShowChanges, children }: Props) {
  const { scrollRef, contentRef, isAtBottom, scrollToBottom } = useStickToBottom({ initial: "instant", resize: "instant" });
  const letters = outbox.useLetters();
  const newestLetter = letters.at(-1)?.id;
  useEffect(() => void (newestLetter && scrollToBottom("instant")), [newestLetter, scrollToBottom]);

  const firstOpen = messages.find(isOpen);
  const latest = messages.findLastIndex(isInEffect);
  return (
    <div className="conversation">
      <div className="scroller" ref={scrollRef} tabIndex={0} role="group" aria-label="Messages">
        <div className="messages" ref={contentRef}>
          {children}
          {project && messages.length + letters.length === 0 && <Welcome scripted={project.app.scripted} onSend={onSend} />}
          {project &&
            messages.map((message, i) =>
              isAnswer(message) ? (
                <Answer
                  key={message.id}
                  project={project}
                  message={message}
                  queued={isOpen(message) && message !== firstOpen}
                  canRestore={!firstOpen}
                  isLatest={i >= latest}
                  onShowChanges={onShowChanges}
                />
              ) : (
                <Question
                  key={message.id}
                  project={project}
                  message={message}
                  undone={isUndone(messages[i + 1])}
                  sending={letters.some(({ id, refusal }) => id === message.id && !refusal)}
                  onSend={onSend}
                />
              ),
            )}
          {letters
            .filter(({ id, refusal }) => refusal || !messages.some((message) => message.id === id))
            .map((letter) => (
              <Unsent key={letter.id} letter={letter} onSend={onSend} />
            ))}
        </div>
      </div>
      {!isAtBottom && (
        <button className="to-end" aria-label="Go to the end" onClick={() => void scrollToBottom("instant")}>
          <ArrowDown />
        </button>
      )}
      <p className="unseen" role="status">
        {firstOpen ? "The agent is working." : latest >= 0 && "The agent has answered."}
      </p>
    </div>
  );
}

function Welcome({ scripted, onSend }: Pick<Props, "onSend"> & { scripted: boolean }) {
  return (
    <div className="welcome">
      <h2>What shall we build?</h2>
      <p className="hint">{scripted ? "This agent is a script, and knows only a few things." : "Describe an app, or pick one."}</p>
      {ideas.map((text) => (
        <button key={text} onClick={() => onSend({ id: generateId(), text, files: [] }).catch(report)}>
          {text}
        </button>
      ))}
    </div>
  );
}
