// What the app may spend on its model. The mesh's gateway enforces that, and the page only shows it.
import type { BudgetReply } from "@agentmesh/client";
import { keepPreviousData, useQuery } from "@tanstack/react-query";
import type { Project } from "./project.ts";

interface Props {
  project: Project;
  /** The budget is read again at the end of each answer. */
  latestId: string | undefined;
}

const count = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const dollars = new Intl.NumberFormat("en", { style: "currency", currency: "USD" }).format;

/** Returns the limit of which most is used. */
function nearestLimit({ budget, spent }: BudgetReply) {
  const limits = [
    { used: spent.tokens, max: budget.maxTokens ?? 0, format: count, unit: " tokens" },
    { used: spent.modelCalls, max: budget.maxModelCalls ?? 0, format: count, unit: " model calls" },
    { used: spent.costUsd, max: budget.maxCostUsd ?? 0, format: dollars, unit: "" },
  ];
  return limits.filter(({ max }) => max > 0).sort((a, b) => b.used / b.max - a.used / a.max)[0];
}

function useLimit({ project, latestId }: Props, refetchInterval: number | false) {
  return useQuery({
    queryKey: ["budget", latestId],
    queryFn: () => project.budget(),
    select: nearestLimit,
    placeholderData: keepPreviousData,
    gcTime: 0,
    refetchInterval,
  });
}

export function BudgetMeter(props: Props) {
  const { data: limit, isSuccess } = useLimit(props, 5000);
  if (!limit) return isSuccess && <span className="budget">No budget</span>;
  const { used, max, format, unit } = limit;
  return (
    <label className="budget" title={props.project.app.scripted ? "The scripted agent calls no model, so it spends nothing." : undefined}>
      {format(used)} of {format(max)}
      {unit}
      <meter value={used} max={max} low={0.8 * max} high={0.99 * max} optimum={0} />
    </label>
  );
}

export function BudgetNotice(props: Props) {
  const { data: limit } = useLimit(props, false);
  if (!limit || limit.used < limit.max) return null;
  return (
    <p className="notice" role="alert">
      This app has spent its budget of {limit.format(limit.max)}
      {limit.unit}, so the agent can do no more until that is raised. Your app, its changes and Undo all still work.
    </p>
  );
}
