import type { Budget, BudgetReply, CallOptions, Mesh } from "@agentmesh/client";
import { useCall } from "../mesh/queries.ts";
import { DialogButton, FormDialog } from "../ui/dialog.tsx";
import { Field, numberOf } from "../ui/form.tsx";
import { compact, dollars } from "../ui/format.ts";
import { Facts, Loaded, Section } from "../ui/parts.tsx";

export function BudgetFields({ budget = {} }: { budget?: Budget | undefined }) {
  return (
    <div className="pair">
      <Field label="Most dollars">
        <input name="maxCostUsd" type="number" min={0} step="any" defaultValue={budget.maxCostUsd} />
      </Field>
      <Field label="Most tokens">
        <input name="maxTokens" type="number" min={1} defaultValue={budget.maxTokens} />
      </Field>
      <Field label="Most model calls">
        <input name="maxModelCalls" type="number" min={1} defaultValue={budget.maxModelCalls} />
      </Field>
    </div>
  );
}

export function budgetIn(form: FormData): Budget {
  return {
    maxCostUsd: numberOf(form, "maxCostUsd"),
    maxTokens: numberOf(form, "maxTokens"),
    maxModelCalls: numberOf(form, "maxModelCalls"),
  };
}

export function BudgetSection({ environmentId }: { environmentId: string }) {
  const query = useCall("env.budget", { environmentId });
  const save = (form: FormData, mesh: Mesh, options: CallOptions) => mesh.budget({ environmentId, budget: budgetIn(form) }, options);
  const dialog = (close: () => void) => (
    <FormDialog title="Budget" verb="Save" submit={save} onClose={close}>
      <p>A turn fails when its agent asks for a model call after one of these is spent. A blank field sets no limit.</p>
      <BudgetFields budget={query.data?.budget} />
    </FormDialog>
  );
  return (
    <Section title="Budget" actions={query.data && <DialogButton dialog={dialog}>Set the budget</DialogButton>}>
      <Loaded query={query}>{(reply) => <Spending {...reply} />}</Loaded>
    </Section>
  );
}

function Spending({ budget, spent }: BudgetReply) {
  const meter = (value: number, max: number | undefined, format: (amount: number) => string) =>
    max !== undefined && (
      <>
        <meter aria-label="Spent" value={value} max={max} high={0.8 * max} optimum={0} /> {format(value)} of {format(max)}
      </>
    );
  const facts = {
    Cost: meter(spent.costUsd, budget.maxCostUsd, dollars),
    Tokens: meter(spent.tokens, budget.maxTokens, compact),
    "Model calls": meter(spent.modelCalls, budget.maxModelCalls, compact),
  };
  return Object.values(facts).some(Boolean) ? <Facts facts={facts} /> : <p className="muted">It has no budget of its own.</p>;
}
