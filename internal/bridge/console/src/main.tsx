import { createRoot } from "react-dom/client";
import { Gate } from "./access/gate.tsx";
import { takeLinkToken } from "./access/tokens.ts";
import { onNavigation } from "./route.ts";

// This listener comes before React's, so that no page ever sees an address with a token in it.
onNavigation(takeLinkToken);
takeLinkToken();
createRoot(document.body.appendChild(document.createElement("div"))).render(<Gate />);
