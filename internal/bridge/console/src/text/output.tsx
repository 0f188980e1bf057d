// A program's output, of any length.
import { ArrowDownToLine, ArrowUpToLine, Download } from "lucide-react";
import { memo, useMemo, useState, type CSSProperties } from "react";
import { Virtualizer } from "virtua";
import { pause } from "../pause.ts";
import { useFollow } from "../ui/follow.ts";
import { compact } from "../ui/format.ts";
import { IconButton } from "../ui/parts.tsx";
import { save } from "../ui/save.ts";
import { runsOf, stylesAtEnd, type Run } from "./ansi.ts";
import { isOverdrawn, LongText, textIn, type Chunk } from "./long-text.ts";

/** Output of more chunks than this gets a box that scrolls. */
const inlineChunks = 2;
/** A browser cannot scroll more than about ten million pixels, so the box holds this many chunks at a time. */
const partChunks = 2_500;
/** The usual height of a chunk. A list that guessed a smaller one would draw many at once. */
const chunkPx = 1_800;

interface Props {
  text: LongText;
  /** The name under which it is downloaded. */
  filename: string;
  /** The box begins at the first line, and not at the last. */
  fromStart?: boolean;
  /** More of it may come. */
  growing?: boolean;
}

export function Output(props: Props) {
  if (props.text.chunks.length > inlineChunks) return <Viewer {...props} />;
  return (
    <div className="output">
      {props.text.chunks.map((chunk, i, all) => (
        <Lines key={i} chunk={chunk} overdrawn={isOverdrawn(chunk, all[i + 1])} />
      ))}
    </div>
  );
}

/** Output that is there whole. */
export function WholeOutput({ text, ...rest }: Omit<Props, "text"> & { text: string }) {
  return <Output text={useMemo(() => new LongText(text), [text])} {...rest} />;
}

const Lines = memo(function Lines({ chunk, overdrawn }: { chunk: Chunk; overdrawn: boolean }) {
  const spans = chunk.spans.map(({ text, stderr }, i) => {
    const styles = stylesAtEnd(chunk.styles + textIn({ ...chunk, spans: chunk.spans.slice(0, i) }));
    const runs = runsOf(styles + (overdrawn && i === chunk.spans.length - 1 ? text.slice(0, text.lastIndexOf("\n") + 1) : text));
    return (
      <span key={i} className={stderr ? "stderr" : "text"}>
        {runs.map((run, j) => (
          <span key={j} className={run.className} style={legible(run)}>
            {run.text}
          </span>
        ))}
      </span>
    );
  });
  return <div>{spans}</div>;
});

/** A program chose its colours for a background that it could not see, so their lightness is changed where it must be. */
function legible({ color, background }: Run): CSSProperties {
  if (background) return { background, color: `lch(from ${background} calc((50 - l) * 1000) 0 0)` };
  if (!color?.startsWith("rgb")) return { color };
  return { color: `light-dark(lch(from ${color} min(l, 45) c h), lch(from ${color} max(l, 60) c h))` };
}

function Viewer({ text, filename, fromStart = false, growing }: Props) {
  const { box, away, follow } = useFollow(!fromStart);
  const parts = Math.ceil(text.chunks.length / partChunks);
  // While the box follows the end, it moves on to each new part. Once the user scrolls away, it keeps its part.
  const [held, setHeld] = useState(fromStart ? 0 : undefined);
  if (away && held === undefined) setHeld(parts - 1);
  const part = Math.min(held ?? Infinity, parts - 1);
  if (!away && held !== undefined && held >= parts - 1) setHeld(undefined);
  const chunks = text.chunks.slice(part * partChunks, (part + 1) * partChunks);

  const show = (next: number, end: boolean) => {
    setHeld(next);
    follow(end);
    if (!end) box.current?.scrollTo({ top: 0 });
  };
  return (
    <div className="viewer">
      <div className="row bar">
        <span className="muted grow">
          {compact(text.length)} characters{growing && " so far"}
        </span>
        {parts > 1 && (
          <>
            <button className="quiet" disabled={part === 0} onClick={() => show(part - 1, true)}>
              Earlier
            </button>
            <span className="muted">
              Part {part + 1} of {parts}
            </span>
            <button className="quiet" disabled={part === parts - 1} onClick={() => show(part + 1, false)}>
              Later
            </button>
          </>
        )}
        <IconButton icon={ArrowUpToLine} label="First line" onClick={() => show(0, false)} />
        <IconButton icon={ArrowDownToLine} label="Last line" onClick={() => show(parts - 1, true)} />
        <IconButton icon={Download} label="Download the output" onClick={() => download(text, filename)} />
      </div>
      {text.dropped > 0 && (
        <p className="bar muted">
          The first {compact(text.dropped)} characters do not fit in the page. <code>agentmesh tail</code> prints them all.
        </p>
      )}
      <div ref={box} className="output scrolls" tabIndex={0} role="group" aria-label="Output">
        <div>
          <Virtualizer key={part} data={chunks} scrollRef={box} itemSize={chunkPx}>
            {(chunk, i) => <Lines key={i} chunk={chunk} overdrawn={isOverdrawn(chunk, text.chunks[part * partChunks + i + 1])} />}
          </Virtualizer>
        </div>
      </div>
    </div>
  );
}

/** Saves the text as the program wrote it. It is encoded a piece at a time, so that the page stays responsive. */
async function download(text: LongText, filename: string): Promise<void> {
  const [chunks, pieces, step] = [[...text.chunks], [] as Blob[], 500];
  for (let at = 0; at < chunks.length; at += step) {
    pieces.push(
      new Blob([
        chunks
          .slice(at, at + step)
          .map(textIn)
          .join(""),
      ]),
    );
    await pause(0);
  }
  save(filename, pieces);
}
