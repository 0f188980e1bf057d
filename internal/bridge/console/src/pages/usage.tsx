import type { UsageSummary, UsageTotals } from "@agentmesh/client";
import { useState } from "react";
import { useCall } from "../mesh/queries.ts";
import { Options } from "../ui/form.tsx";
import { compact, dayMs, dollars, duration } from "../ui/format.ts";
import { Loaded, Section, useNow } from "../ui/parts.tsx";

interface Measure {
  label: string;
  member: keyof UsageTotals;
  format: (value: number) => string;
}

const turns: Measure = { label: "Turns", member: "turns", format: compact };
const measures: Measure[] = [
  turns,
  { label: "Cost", member: "cost", format: dollars },
  { label: "Tokens", member: "totalTokens", format: compact },
  { label: "Awake", member: "awakeSeconds", format: (seconds) => duration(1_000 * seconds) },
];

export function Usage() {
  const [count, setCount] = useState(30);
  const now = useNow();
  const days = Array.from({ length: count }, (_, i) => new Date(now - (count - 1 - i) * dayMs).toISOString().slice(0, 10));
  const period = (
    <select aria-label="Period" value={count} onChange={({ target }) => setCount(Number(target.value))}>
      <Options of={{ 7: "7 days", 30: "30 days", 90: "90 days" }} />
    </select>
  );
  return (
    <Section title="Usage" actions={period}>
      <Loaded query={useCall("usage.summary", { from: days[0], groupBy: "day" })}>
        {(summary) => <Chart days={days} summary={summary} />}
      </Loaded>
    </Section>
  );
}

const dayName = (day = "") => new Date(day).toLocaleDateString(undefined, { month: "short", day: "numeric", timeZone: "UTC" });

function Chart({ days, summary: { total, groups } }: { days: string[]; summary: UsageSummary }) {
  const [{ member, label, format }, setMeasure] = useState(turns);
  const bars = days.map((day) => {
    const value = groups.find(({ key }) => key === day)?.[member] ?? 0;
    return { day, value, caption: `${dayName(day)}: ${format(value)}` };
  });
  const most = Math.max(...bars.map(({ value }) => value));
  const spoken = `${label} by day. ${bars
    .filter(({ value }) => value > 0)
    .map(({ caption }) => caption)
    .join("; ")}`;
  return (
    <div className="card stack">
      <div className="measures">
        {measures.map((each) => (
          <button key={each.member} aria-pressed={each.member === member} onClick={() => setMeasure(each)}>
            <small>{each.label}</small>
            <b>{each.format(total[each.member])}</b>
          </button>
        ))}
      </div>
      <small className="muted">Most in a day: {format(most)}</small>
      <div className="bars" role="img" aria-label={spoken}>
        {bars.map(({ day, value, caption }) => (
          <div key={day} title={caption}>
            <div style={{ height: `${(100 * value) / (most || 1)}%` }} />
          </div>
        ))}
      </div>
      <small className="row muted">
        <span className="grow">{dayName(days[0])}</span>
        {dayName(days.at(-1))}, in UTC
      </small>
      {total.incompleteCalls > 0 && (
        <small className="muted">Tokens and cost are missing for {compact(total.incompleteCalls)} of the model calls.</small>
      )}
    </div>
  );
}
