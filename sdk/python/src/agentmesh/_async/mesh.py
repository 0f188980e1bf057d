"""The client itself."""

from collections.abc import Sequence
from typing import Self

import httpx

from agentmesh._async import files, operations, turns
from agentmesh._async.transport import AsyncTransport
from agentmesh._bridges import Bridges


class AsyncMesh:
    """A client of one tenant's mesh, or of as much of it as its token allows. Threads or tasks can share one.

    Each operation is a method: env.create is mesh.env.create(...), with the request's members as arguments in snake
    case. One that takes a key and has none is given one, so that its retries are safe.

    - url is a bridge, or several to try in turn. It defaults to AGENTMESH_BRIDGE_URL, then to AGENTMESH_URL, and then
      to the "agentmesh dev" that runs on this machine.
    - token defaults to AGENTMESH_TOKEN. If url is that of the dev mesh by default, so is the token.
    - retry_for is the seconds for which a call or a stream is retried while the mesh does not answer.
    - http_client is for your own certificates, proxy or hooks. It stays yours to close.
    """

    def __init__(
        self,
        url: str | Sequence[str] | None = None,
        token: str | None = None,
        *,
        retry_for: float = 120,
        http_client: httpx.AsyncClient | None = None,
    ) -> None:
        bridges = Bridges(url, token)
        self._owns_http = http_client is None
        self._http = http_client or httpx.AsyncClient(
            # Each stream holds a connection, so a limit would make calls wait for turns to end.
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=20),
            # HTTP_PROXY does not apply to a mesh on this machine.
            mounts=dict.fromkeys(["all://localhost", "all://127.0.0.1", "all://[::1]"]),
        )
        transport = AsyncTransport(bridges, self._http, retry_for)
        self.attachment = files.AsyncAttachments(transport)
        self.attestation = operations.AsyncAttestationOperations(transport)
        self.checkpoint = operations.AsyncCheckpointOperations(transport)
        self.env = operations.AsyncEnvOperations(transport)
        self.event = turns.AsyncEvents(transport)
        self.exact = operations.AsyncExactOperations(transport)
        self.file = files.AsyncFiles(transport)
        self.fork = operations.AsyncForkOperations(transport)
        self.heldout = operations.AsyncHeldoutOperations(transport)
        self.image = files.AsyncImages(transport)
        self.interaction = turns.AsyncInteractions(transport)
        self.port = operations.AsyncPortOperations(transport)
        self.process = operations.AsyncProcessOperations(transport)
        self.profile = operations.AsyncProfileOperations(transport)
        self.provider = operations.AsyncProviderOperations(transport)
        self.queue = operations.AsyncQueueOperations(transport)
        self.secret = operations.AsyncSecretOperations(transport)
        self.service = operations.AsyncServiceOperations(transport)
        self.session = operations.AsyncSessionOperations(transport)
        self.snapshot = operations.AsyncSnapshotOperations(transport)
        self.terminal = operations.AsyncTerminalOperations(transport)
        self.token = operations.AsyncTokenOperations(transport)
        self.turn = turns.AsyncTurns(transport)
        self.usage = operations.AsyncUsageOperations(transport)
        self.webhook = operations.AsyncWebhookOperations(transport)

    async def aclose(self) -> None:
        """Close the client's connections. Environments and turns go on."""
        if self._owns_http:
            await self._http.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
