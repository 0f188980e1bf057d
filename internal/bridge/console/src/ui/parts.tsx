// The small pieces that every page uses.
import { Check, Copy, type LucideIcon } from "lucide-react";
import { useEffect, useRef, useState, useSyncExternalStore, type ComponentProps, type ReactNode } from "react";
import { explain, relative } from "./format.ts";

const tones: Record<string, string[]> = {
  good: ["running", "completed", "ready", "delivered"],
  busy: ["pending", "provisioning", "starting", "queued", "waking", "stopping", "destroying", "deleting", "unknown", "waiting"],
  bad: ["failed", "failing", "error"],
};

export function Badge({ status, tone }: { status: string; tone?: string }) {
  return <span className={`badge ${tone ?? Object.keys(tones).find((name) => tones[name]?.includes(status)) ?? ""}`}>{status}</span>;
}

export function Problem({ error }: { error: unknown }) {
  return error ? (
    <p className="problem" role="alert">
      {explain(error)}
    </p>
  ) : null;
}

export const Empty = ({ children }: { children: ReactNode }) => <div className="empty">{children}</div>;

/** A page that has only one thing to say or ask. */
export function Card({ title, children }: { title: string; children: ReactNode }) {
  return (
    <section className="card stack narrow">
      <Title text={title} />
      <h1>{title}</h1>
      {children}
    </section>
  );
}

export const Title = ({ text }: { text: string }) => <title>{`${text} · agentmesh`}</title>;

interface Reading<Data> {
  data: Data | undefined;
  error: unknown;
  failureReason: unknown;
}

/** Shows what a query has read. Until it has read something, it says so, and never shows a zero or an empty list instead. */
export function Loaded<Data>({ query, children }: { query: Reading<Data>; children: (data: Data) => ReactNode }) {
  if (query.data !== undefined) return children(query.data);
  if (query.error) return <Problem error={query.error} />;
  return <Empty>{query.failureReason ? `Still trying. ${explain(query.failureReason)}` : "Loading…"}</Empty>;
}

export function IconButton({ icon: Icon, label, ...rest }: { icon: LucideIcon; label: string } & ComponentProps<"button">) {
  return (
    <button type="button" className="icon" aria-label={label} title={label} {...rest}>
      <Icon />
    </button>
  );
}

export function CopyButton({ text, label = "Copy" }: { text: string; label?: string }) {
  const [copied, setCopied] = useState(false);
  useEffect(() => {
    const timer = setTimeout(() => setCopied(false), 1_500);
    return () => clearTimeout(timer);
  }, [copied]);
  // Browsers give a page without HTTPS no clipboard. The text can still be selected there.
  if (!isSecureContext) return null;
  return (
    <IconButton
      icon={copied ? Check : Copy}
      label={label}
      onClick={() => navigator.clipboard.writeText(text).then(() => setCopied(true))}
    />
  );
}

const tickMs = 10_000;

function onTick(listener: () => void): () => void {
  const timer = setInterval(listener, tickMs);
  return () => clearInterval(timer);
}

/** Returns the time, to within ten seconds. */
export const useNow = () => useSyncExternalStore(onTick, () => Math.ceil(Date.now() / tickMs) * tickMs);

export function Time({ at }: { at: string }) {
  return (
    <time dateTime={at} title={new Date(at).toLocaleString()}>
      {relative(Date.parse(at) - useNow())}
    </time>
  );
}

/** Shows named values. Those that are missing are left out. */
export function Facts({ facts }: { facts: Record<string, ReactNode> }) {
  const known = Object.entries(facts).filter(([, value]) => value);
  return (
    <dl className="facts">
      {known.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{value}</dd>
        </div>
      ))}
    </dl>
  );
}

export function Section({ title, actions, children }: { title: string; actions?: ReactNode; children: ReactNode }) {
  return (
    <section className="stack" aria-label={title}>
      <div className="row">
        <h2 className="grow">{title}</h2>
        {actions}
      </div>
      {children}
    </section>
  );
}

export function Page({ title, actions, children }: { title: string; actions?: ReactNode; children: ReactNode }) {
  return (
    <div className="page">
      <Title text={title} />
      <div className="row">
        <h1 className="grow">{title}</h1>
        {actions}
      </div>
      {children}
    </div>
  );
}

/** A row of links. It scrolls if it is too long, and shows the current link whenever `current` changes. */
export function Tabs({
  label,
  current,
  className = "",
  children,
}: {
  label: string;
  current: unknown;
  className?: string;
  children: ReactNode;
}) {
  const row = useRef<HTMLElement>(null);
  useEffect(() => {
    row.current?.querySelector('[aria-current="page"]')?.scrollIntoView({ block: "nearest", inline: "center" });
  }, [current]);
  return (
    <nav ref={row} className={`tabs ${className}`} aria-label={label}>
      {children}
    </nav>
  );
}

/** Shows a list's rows, or a sentence if it has none. */
export function Rows({ empty, children }: { empty: ReactNode; children: ReactNode[] }) {
  return children.length > 0 ? <ul className="rows">{children}</ul> : <Empty>{empty}</Empty>;
}

/** A row of a list: what it is, a line about it, and what stands at its end. */
export function Row({ title, detail, children }: { title: ReactNode; detail?: ReactNode; children?: ReactNode }) {
  return (
    <li className="entry">
      <div className="grow">
        <div className="clip name">{title}</div>
        {detail && <div className="muted detail">{detail}</div>}
      </div>
      <div className="row ends">{children}</div>
    </li>
  );
}
