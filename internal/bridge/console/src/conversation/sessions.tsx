import type { Environment, Session } from "@agentmesh/client";
import { Plus } from "lucide-react";
import { canStartTurns } from "../access/access.ts";
import { useAccess } from "../mesh/context.ts";
import { useList } from "../mesh/queries.ts";
import { changed, navigate, useRoute } from "../route.ts";
import { DialogButton, FormDialog } from "../ui/dialog.tsx";
import { Field, textOf, verbatim } from "../ui/form.tsx";
import { counted, shortId } from "../ui/format.ts";
import { Badge } from "../ui/parts.tsx";

/** The session in which `agentmesh run` talks to an agent. */
const defaultSession = "default";
const maxSessions = 1_000;
/** The list shows this many of the latest. */
const shownSessions = 100;

/** The mesh gives a turn that names no session one of its own, with such an id. */
const isUnnamed = (id: string) => /^session-\w{20,}$/.test(id);

export const isShell = (environment: Environment) => environment.backend === "shell";
export const sessionName = (id: string) => (isUnnamed(id) ? shortId(id) : id);

/** Returns the session in which a turn is shown. A shell's commands are shown together, unless they name one. */
export function sessionToShow(environment: Environment, id: string | undefined): string | undefined {
  return isShell(environment) && isUnnamed(id ?? "") ? undefined : id;
}

/** Returns the sessions to list, the latest first. */
export function useSessions(environment: Environment): Session[] | undefined {
  const { data } = useList(
    "session.list",
    { environmentId: environment.id, limit: maxSessions },
    (page) => page.sessions,
    10 * maxSessions,
  );
  return data?.filter(({ id }) => sessionToShow(environment, id)).sort((a, b) => Date.parse(b.lastUsedAt) - Date.parse(a.lastUsedAt));
}

export const firstSession = (sessions: Session[]) => sessions[0]?.id ?? defaultSession;

interface Props {
  environment: Environment;
  sessions: Session[];
  current: string | undefined;
}

export function Sessions({ environment, sessions, current }: Props) {
  const [route, access] = [useRoute(), useAccess()];
  const running = useList("turn.list", { environmentId: environment.id, status: "running" }, (page) => page.turns, maxSessions).data ?? [];
  const stateOf = (id: string) => {
    const turns = running.filter((turn) => turn.controlRef.sessionId === id);
    if (turns.some((turn) => turn.pendingInteractions.length > 0)) return <Badge status="waiting" />;
    return turns.length > 0 && <Badge status="running" />;
  };
  const listed: (Partial<Session> & { id: string })[] = sessions.filter(({ id }, i) => i < shownSessions || id === current);
  if (current && !listed.some(({ id }) => id === current)) listed.unshift({ id: current });
  if (listed.length === 0) return null;

  const start = async (form: FormData) => navigate(changed(route, { session: textOf(form, "name") }));
  const dialog = (close: () => void) => (
    <FormDialog title="New session" verb="Start" submit={start} onClose={close}>
      <Field label="Name" hint="A session is a conversation of its own, over the same files.">
        <input name="name" required pattern=".*\S.*" maxLength={512} {...verbatim} />
      </Field>
    </FormDialog>
  );
  return (
    <nav className="sessions" aria-label="Sessions">
      {canStartTurns(access, environment.id) && (
        <DialogButton className="quiet" dialog={dialog}>
          <Plus />
          New session
        </DialogButton>
      )}
      {isShell(environment) && (
        <a href={changed(route, { session: undefined })} aria-current={!current && "page"}>
          All commands
        </a>
      )}
      {listed.map(({ id, title, turns = 0 }) => (
        <a key={id} href={changed(route, { session: id })} aria-current={id === current && "page"}>
          <span className="row">
            <span className="clip grow">{title || sessionName(id)}</span>
            {stateOf(id)}
          </span>
          <small className="muted clip">
            {title && `${sessionName(id)} · `}
            {counted(turns, "turn")}
          </small>
        </a>
      ))}
    </nav>
  );
}
