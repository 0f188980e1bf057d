import type { Environment, PlanEntry, Turn } from "@agentmesh/client";
import { Circle, CircleCheck, CircleDot, Globe, TriangleAlert } from "lucide-react";
import { memo, useMemo, useState, useSyncExternalStore } from "react";
import { useConnection } from "../mesh/context.ts";
import { paneHref, useRoute } from "../route.ts";
import { isForTerminal } from "../text/ansi.ts";
import type { LongText } from "../text/long-text.ts";
import { Markdown, maxMarkdownLength, maxMarkdownLines } from "../text/markdown.tsx";
import { Output } from "../text/output.tsx";
import { Fold } from "../ui/fold.tsx";
import { counted, explain, promptOf } from "../ui/format.ts";
import { Problem } from "../ui/parts.tsx";
import { Outcome } from "./outcome.tsx";
import { Prompt } from "./prompt.tsx";
import { Request } from "./request.tsx";
import { isShell } from "./sessions.tsx";
import { Tool } from "./tool.tsx";
import { isOpenRequest, type Block } from "./transcript.ts";

/** A turn shows this many of its last steps, and more on request. */
const stepsAtOnce = 150;

interface Props {
  turn: Turn;
  /** A turn's log outlasts its environment's record, and a link to one turn cannot read that. */
  environment: Environment | undefined;
  /** The user has scrolled away from the end, so new steps must not push out those that are being read. */
  away: boolean;
}

export const TurnView = memo(function TurnView({ turn, environment, away }: Props) {
  const { runId, environmentId } = turn.controlRef;
  const { logs } = useConnection();
  const log = useMemo(() => logs.of(runId), [logs, runId]);
  const view = useSyncExternalStore(log.watch, () => log.view);
  const [shown, setShown] = useState(stepsAtOnce);

  const { blocks } = view;
  const [hidden, setHidden] = useState(0);
  const surplus = Math.max(0, blocks.length - shown);
  const frozen = away && !turn.endedAt;
  if (surplus !== hidden && !frozen) setHidden(surplus);
  const showMore = () => {
    const fewer = Math.max(0, hidden - stepsAtOnce);
    setHidden(fewer);
    setShown(blocks.length - fewer);
  };
  // Without the environment, an exit code is what tells a command from a prompt.
  const command = environment ? isShell(environment) : (view.result ?? turn.result)?.exitCode !== undefined;
  const ended = view.result !== undefined;
  return (
    <article className={turn.undone ? "turn undone" : "turn"}>
      <Prompt
        environmentId={environmentId}
        text={promptOf(turn)}
        files={turn.parts?.filter(({ type }) => type !== "text") ?? []}
        command={command}
      />
      {hidden > 0 && (
        <button className="quiet" onClick={showMore}>
          Show more of the {counted(hidden, "earlier step")}
        </button>
      )}
      {blocks.map(
        (block, i) => (i >= hidden || isOpenRequest(block)) && <Step key={i} block={block} turn={turn} command={command} ended={ended} />,
      )}
      {view.plan.length > 0 && <Plan entries={view.plan} />}
      <Problem error={view.error} />
      <Outcome turn={turn} environment={environment} view={view} />
    </article>
  );
});

interface StepProps {
  block: Block;
  turn: Turn;
  command: boolean;
  ended: boolean;
}

const Step = memo(function Step({ block, turn, command, ended }: StepProps) {
  const file = { filename: `${turn.controlRef.runId}.txt`, growing: !ended };
  switch (block.kind) {
    case "text":
      return command ? <Output text={block.text} {...file} /> : <Prose text={block.text} {...file} />;
    case "reasoning":
      return (
        <Fold className="reasoning" summary={<span className="muted">Reasoning</span>}>
          <Prose text={block.text} {...file} />
        </Fold>
      );
    case "tool":
      return <Tool part={block.part} ended={ended} />;
    case "request":
      return <Request request={block.request} end={block.end} />;
    case "warning":
      return (
        <p className="note warning">
          <TriangleAlert aria-label="Warning" />
          <span>{explain(block.message)}</span>
        </p>
      );
    case "port":
      return <PortNote environmentId={turn.controlRef.environmentId} port={block.port} />;
  }
});

/** An agent's text is Markdown, unless it is a program's output. */
function Prose({ text, ...file }: { text: LongText; filename: string; growing: boolean }) {
  const whole = text.length <= maxMarkdownLength && text.toString();
  return whole && !isForTerminal(whole) && whole.split("\n").length <= maxMarkdownLines ? (
    <div className="text">
      <Markdown text={whole} />
    </div>
  ) : (
    <Output text={text} {...file} />
  );
}

function PortNote({ environmentId, port }: { environmentId: string; port: number }) {
  const [route, { access }] = [useRoute(), useConnection()];
  const query = { pane: "preview", port: String(port) };
  const address = paneHref(route, environmentId, query);
  return (
    <p className="note muted">
      <Globe />
      <span>
        Port {port} is listening. {access.control && !access.runId && <a href={address}>Preview it</a>}
      </span>
    </p>
  );
}

const marks = {
  completed: <CircleCheck className="good" role="img" aria-label="Done" />,
  in_progress: <CircleDot className="accent" role="img" aria-label="In progress" />,
  pending: <Circle className="muted" role="img" aria-label="To do" />,
};

function Plan({ entries }: { entries: PlanEntry[] }) {
  return (
    <ol className="plan" aria-label="Plan">
      {entries.map(({ content, status }, i) => (
        <li key={i} className="note">
          {marks[status]}
          <span>{content}</span>
        </li>
      ))}
    </ol>
  );
}
