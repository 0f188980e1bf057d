"""The agentmesh client. Mesh blocks, and AsyncMesh has the same methods for asyncio."""

from agentmesh import types
from agentmesh._async.files import AsyncDownload
from agentmesh._async.log import AsyncRun
from agentmesh._async.mesh import AsyncMesh
from agentmesh._sync.files import Download
from agentmesh._sync.log import Run
from agentmesh._sync.mesh import Mesh
from agentmesh.errors import (
    CursorExpiredError,
    CursorInvalidError,
    DeadlineExceededError,
    FailedPreconditionError,
    GoneError,
    IdempotencyConflictError,
    InternalError,
    InvalidArgumentError,
    MeshError,
    NotFoundError,
    OutcomeUnknownError,
    PermissionDeniedError,
    ProviderFailedError,
    ResourceExhaustedError,
    TooLargeError,
    UnauthenticatedError,
    UnavailableError,
    UnsupportedError,
)
from agentmesh.webhooks import WebhookError, verify_webhook

__all__ = [
    "AsyncDownload",
    "AsyncMesh",
    "AsyncRun",
    "CursorExpiredError",
    "CursorInvalidError",
    "DeadlineExceededError",
    "Download",
    "FailedPreconditionError",
    "GoneError",
    "IdempotencyConflictError",
    "InternalError",
    "InvalidArgumentError",
    "Mesh",
    "MeshError",
    "NotFoundError",
    "OutcomeUnknownError",
    "PermissionDeniedError",
    "ProviderFailedError",
    "ResourceExhaustedError",
    "Run",
    "TooLargeError",
    "UnauthenticatedError",
    "UnavailableError",
    "UnsupportedError",
    "WebhookError",
    "types",
    "verify_webhook",
]
