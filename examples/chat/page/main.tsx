import { MeshError } from "@agentmesh/client";
import { QueryClient, QueryClientProvider } from "@tanstack/react-query";
import { createRoot } from "react-dom/client";
import { Builder } from "./builder.tsx";

// Whatever the page reads, it asks for again until an outage is over. A failed create or a full quota is for the user to see.
const passing = ["unavailable", "deadline_exceeded", "failed_precondition"];
const queries = new QueryClient({
  defaultOptions: {
    queries: {
      retry: (_, error) => error instanceof MeshError && error.retryable && passing.includes(error.code),
      retryDelay: (failures) => Math.min(500 * 2 ** failures, 4000),
      staleTime: Infinity,
      networkMode: "always",
    },
    mutations: { networkMode: "always" },
  },
});

createRoot(document.querySelector("#root") ?? document.body).render(
  <QueryClientProvider client={queries}>
    <Builder />
  </QueryClientProvider>,
);
