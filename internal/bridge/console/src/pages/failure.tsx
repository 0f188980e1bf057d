import { MeshError, type Code } from "@agentmesh/client";
import { homeOf } from "../access/access.ts";
import { useAccess } from "../mesh/context.ts";
import { href } from "../route.ts";
import { Card, Problem } from "../ui/parts.tsx";

const titles: Partial<Record<Code, string>> = {
  not_found: "Not found",
  gone: "It has ended",
  permission_denied: "This link cannot show that",
};

/** Stands in for a page that cannot be shown. */
export function Failure({ error }: { error: unknown }) {
  const title = (error instanceof MeshError && titles[error.code]) || "Something went wrong";
  return (
    <Card title={title}>
      <Problem error={error} />
      <div className="row">
        <button onClick={() => location.reload()}>Try again</button>
        <HomeLink />
      </div>
    </Card>
  );
}

export function NoSuchPage() {
  return (
    <Card title="Not found">
      <p>The console has no such page.</p>
      <HomeLink />
    </Card>
  );
}

function HomeLink() {
  const access = useAccess();
  return access.owner ? <a href={href(["environments"])}>All environments</a> : <a href={href(homeOf(access))}>Back to what was shared</a>;
}
