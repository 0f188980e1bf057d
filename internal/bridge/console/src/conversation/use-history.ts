import { useQuery, useQueryClient } from "@tanstack/react-query";
import { useRef } from "react";
import { useConnection } from "../mesh/context.ts";
import { pollMs } from "../mesh/live.ts";
import { refreshed, withEarlier, type History, type ReadPage } from "./history.ts";

const pageTurns = 30;

/** Returns the end of a session's conversation, or without a session that of all the environment's turns. */
export function useHistory(environmentId: string, sessionId: string | undefined) {
  const { once, access } = useConnection();
  const queries = useQueryClient();
  const wantsEarlier = useRef(false);
  const queryKey = ["turn.list", { environmentId, sessionId }, "history"];
  const query = useQuery({
    queryKey,
    refetchInterval: pollMs("turn.list", access),
    async queryFn({ signal }) {
      const read: ReadPage = (cursor) =>
        once.call("turn.list", { environmentId, sessionId, newestFirst: true, limit: pageTurns, cursor }, { signal });
      const history = await refreshed(queries.getQueryData<History>(queryKey), read);
      if (!wantsEarlier.current || !history.earlier) return history;
      const longer = await withEarlier(history, read);
      wantsEarlier.current = false;
      return longer;
    },
  });
  const readEarlier = () => {
    if (wantsEarlier.current || !query.data?.earlier) return;
    wantsEarlier.current = true;
    void query.refetch();
  };
  return { query, readEarlier };
}
