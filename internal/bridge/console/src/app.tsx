import { ErrorBoundary } from "react-error-boundary";
import { homeOf } from "./access/access.ts";
import { Workbench } from "./environment/workbench.tsx";
import { OutboxSender } from "./conversation/outbox.tsx";
import { useAccess } from "./mesh/context.ts";
import { CheckpointsPage } from "./pages/checkpoints.tsx";
import { EnvironmentsPage } from "./pages/environments.tsx";
import { Failure, NoSuchPage } from "./pages/failure.tsx";
import { OverviewPage } from "./pages/overview.tsx";
import { ProfilesPage } from "./pages/profiles.tsx";
import { SecretsPage } from "./pages/secrets.tsx";
import { TurnPage } from "./pages/turn.tsx";
import { WebhooksPage } from "./pages/webhooks.tsx";
import { useRoute } from "./route.ts";

const tenantPages = new Map([
  ["", <OverviewPage />],
  ["environments", <EnvironmentsPage />],
  ["checkpoints", <CheckpointsPage />],
  ["profiles", <ProfilesPage />],
  ["secrets", <SecretsPage />],
  ["webhooks", <WebhooksPage />],
]);

export function App() {
  const { path } = useRoute();
  return (
    <>
      <OutboxSender />
      <ErrorBoundary key={path.join("/")} FallbackComponent={Failure}>
        <PageAt path={path} />
      </ErrorBoundary>
    </>
  );
}

function PageAt({ path }: { path: string[] }) {
  const access = useAccess();
  const [section = "", id] = access.owner || path.length > 1 ? path : homeOf(access);
  if (section === "environments" && id) return <Workbench environmentId={id} />;
  if (section === "turns" && id) return <TurnPage runId={id} />;
  return (!id && tenantPages.get(section)) || <NoSuchPage />;
}
