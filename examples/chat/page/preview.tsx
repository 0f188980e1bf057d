import { keepPreviousData, useQuery } from "@tanstack/react-query";
import { ExternalLink, RotateCw } from "lucide-react";
import type { Project } from "./project.ts";

/** The app has an origin of its own. What it may not do is take this page elsewhere. */
const allowed = "allow-scripts allow-same-origin allow-forms allow-modals allow-popups";

/** The running app. It loads again whenever another answer becomes the latest, as after a turn or an undo. */
export function Preview({ project, latestId }: { project: Project; latestId: string | undefined }) {
  const { data, error, isFetching, refetch } = useQuery({
    queryKey: ["preview", latestId],
    queryFn: async () => ({ ...(await project.preview()), at: Date.now() }),
    placeholderData: keepPreviousData,
    gcTime: 0, // A preview's URL expires, so none is kept.
  });
  return (
    <>
      <div className="toolbar">
        <span className="hint gap">{isFetching && (data ? "Updating…" : "Starting your app…")}</span>
        <button className="quiet" onClick={() => void refetch()}>
          <RotateCw /> Reload
        </button>
        <a className="quiet" href={`/api/apps/${project.app.id}/open`} target="_blank">
          <ExternalLink /> Open
        </a>
      </div>
      {error && (
        <p className="failure" role="alert">
          The app does not start: {error.message}
        </p>
      )}
      {data && !error && <iframe key={data.at} title="Your app" src={data.url} sandbox={allowed} />}
    </>
  );
}
