// The page's layout. It shows, and takes messages, before it has its app, so that an outage never leaves it blank.
import { Chat, useChat } from "@ai-sdk/react";
import { useQuery } from "@tanstack/react-query";
import { Blocks } from "lucide-react";
import { useState } from "react";
import { BudgetMeter, BudgetNotice } from "./budget.tsx";
import { Changes } from "./changes.tsx";
import { Composer } from "./composer.tsx";
import { Conversation } from "./conversation.tsx";
import { hasBegun, isInEffect, isOpen, type Message } from "./message.ts";
import { Notices, report } from "./notices.tsx";
import { outbox, type Letter } from "./outbox.ts";
import { Preview } from "./preview.tsx";
import { Project } from "./project.ts";

const views = ["Chat", "Preview", "Changes"] as const;
const noChat = new Chat<Message>({});

export function Builder() {
  const { data: project, error, refetch } = useQuery({ queryKey: ["project"], queryFn: Project.open, structuralSharing: false });
  const { messages } = useChat({ chat: project?.chat ?? noChat, throttle: 50 });
  // A phone shows one view at a time. A wider screen always has the chat, with the preview or the changes beside it.
  const [view, setView] = useState<(typeof views)[number]>("Chat");
  const latestId = messages.findLast(isInEffect)?.id;
  // The changes are those of the latest answer, unless the user has chosen another since that came.
  const [choice, setChoice] = useState<{ runId: string; latestId: string | undefined }>();
  const chosenId = choice && choice.latestId === latestId ? choice.runId : messages.filter(hasBegun).findLast(isInEffect)?.id;

  async function send(letter: Letter) {
    await outbox.put(letter);
    await project?.send(letter);
  }

  function showChanges(runId: string) {
    setChoice({ runId, latestId });
    setView("Changes");
  }

  return (
    <>
      <header>
        <h1>
          <Blocks /> App builder
        </h1>
        {project && <BudgetMeter project={project} latestId={latestId} />}
      </header>
      <Notices />
      <main data-view={view}>
        <section className="chat" aria-label="Chat">
          <Conversation project={project} messages={messages} onSend={send} onShowChanges={showChanges}>
            {!project && !error && <p className="hint">Opening your app…</p>}
            {error && (
              <p className="failure" role="alert">
                {error.message} <button onClick={() => void refetch()}>Try again</button>
              </p>
            )}
          </Conversation>
          {project && <BudgetNotice project={project} latestId={latestId} />}
          <Composer
            onSend={send}
            onStop={messages.some(isOpen) ? () => project?.stop().catch(report) : undefined}
            takesFiles={project?.app.scripted === false}
          />
        </section>
        <nav aria-label="Views">
          {views.map((name) => (
            <button key={name} data-name={name} aria-current={name === view} onClick={() => setView(name)}>
              {name}
            </button>
          ))}
        </nav>
        <section className="preview" aria-label="Preview">
          {project && <Preview project={project} latestId={latestId} />}
        </section>
        <section className="changes" aria-label="Changes">
          {project && view === "Changes" && <Changes project={project} messages={messages} runId={chosenId} />}
        </section>
      </main>
    </>
  );
}
