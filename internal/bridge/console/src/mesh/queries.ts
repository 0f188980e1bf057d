import type { Environment, Operation, Provider, ReplyOf, RequestOf } from "@agentmesh/client";
import { skipToken, useInfiniteQuery, useQuery, type UseQueryResult } from "@tanstack/react-query";
import { useEffect } from "react";
import { useConnection } from "./context.ts";
import { pollMs } from "./live.ts";

interface Options {
  /** How often to ask again. By default, records are kept up to date and everything else is read once. */
  everyMs?: number | false;
  /** It is read again when this changes. */
  revision?: string;
  /** The reply never changes. */
  final?: boolean;
}

/** Reads from the mesh. Without a request it reads nothing. */
export function useCall<Op extends Operation>(
  op: Op,
  request: RequestOf<Op> | false | undefined,
  options: Options = {},
): UseQueryResult<ReplyOf<Op>> {
  const { once, access } = useConnection();
  const { everyMs = pollMs(op, access), revision, final } = options;
  return useQuery({
    queryKey: [op, request, revision],
    queryFn: request ? ({ signal }) => once.call(op, request, { signal }) : skipToken,
    refetchInterval: everyMs,
    staleTime: final ? Infinity : 0,
  });
}

type Paged = "env.list" | "turn.list" | "session.list" | "checkpoint.list" | "webhook.deliveries";

/**
 * Reads a list until it has `wanted` items or has ended. A filtered page can be empty, so one page is not enough.
 * `more` says whether the list goes on.
 */
export function useList<Op extends Paged, Item>(
  op: Op,
  request: RequestOf<Op>,
  itemsOf: (page: ReplyOf<Op>) => Item[],
  wanted: number,
  options: Pick<Options, "everyMs"> = {},
) {
  const { once, access } = useConnection();
  const query = useInfiniteQuery({
    queryKey: [op, request, "pages"],
    queryFn: ({ signal, pageParam }) => once.call(op, { ...request, cursor: pageParam }, { signal }),
    initialPageParam: undefined as string | undefined,
    getNextPageParam: (page) => page.nextCursor,
    refetchInterval: options.everyMs ?? pollMs(op, access),
  });
  const items = query.data?.pages.flatMap(itemsOf);
  const { hasNextPage, isFetching, isError, fetchNextPage, failureReason, error } = query;
  const short = hasNextPage && (items?.length ?? 0) < wanted;
  useEffect(() => {
    if (short && !isFetching && !isError) void fetchNextPage();
  }, [short, isFetching, isError, fetchNextPage, query.data]);
  return { data: short && items?.length === 0 ? undefined : items, more: hasNextPage, failureReason, error };
}

export const useEnvironment = (environmentId: string) => useCall("env.get", { environmentId });

export function useProviders() {
  return useCall("provider.list", useConnection().access.owner && {}, { everyMs: 3_000 });
}

/** Returns an environment's provider, which only the tenant's own token can read. */
export function useProviderOf({ provider }: Environment): Provider | undefined {
  return useProviders().data?.providers.find(({ name }) => name === provider);
}
