"""The errors that the client raises. There is a class for each of the protocol's codes."""

from agentmesh.types import Code, ErrorDetails, ErrorInfo


class MeshError(Exception):
    """A refusal by the mesh, or a failure to reach it. It is raised itself only for a code of a later release."""

    code: Code

    def __init__(self, message: str, *, retryable: bool = False, field: str | None = None, details: ErrorDetails | None = None) -> None:
        super().__init__(message)
        self.retryable = retryable
        """The same request may succeed later."""
        self.field = field
        """The protocol's path of the member at fault, such as "input.egress.mode"."""
        self.details = details or ErrorDetails()

    @staticmethod
    def from_info(info: ErrorInfo) -> "MeshError":
        """Return the exception for an error in a reply."""
        kind = _BY_CODE.get(info.code, MeshError)
        error = kind(info.message, retryable=info.retryable, field=info.field, details=info.details)
        error.code = info.code
        return error


class InvalidArgumentError(MeshError):
    """The request is malformed. The field says where."""

    code = "invalid_argument"


class CursorInvalidError(MeshError):
    """The cursor is not from this log or list."""

    code = "cursor_invalid"


class UnauthenticatedError(MeshError):
    """The token is wrong, or has expired."""

    code = "unauthenticated"


class PermissionDeniedError(MeshError):
    """The token does not allow the request."""

    code = "permission_denied"


class NotFoundError(MeshError):
    """The tenant has nothing with that id or name."""

    code = "not_found"


class FailedPreconditionError(MeshError):
    """The request does not fit the present state, or the server is not a bridge."""

    code = "failed_precondition"


class GoneError(MeshError):
    """What the id or the key stood for has ended."""

    code = "gone"


class CursorExpiredError(MeshError):
    """The events after the cursor are no longer kept."""

    code = "cursor_expired"


class TooLargeError(MeshError):
    """The request, or its reply, is past a limit on size."""

    code = "too_large"


class IdempotencyConflictError(MeshError):
    """The key was first used for another request. The details say in what the two differ."""

    code = "idempotency_conflict"


class UnsupportedError(MeshError):
    """The provider cannot honour the field."""

    code = "unsupported"


class ResourceExhaustedError(MeshError):
    """A quota or a disk is full. The details may say when to try again."""

    code = "resource_exhausted"


class InternalError(MeshError):
    """The mesh failed unexpectedly. The cause is in its log."""

    code = "internal"


class ProviderFailedError(MeshError):
    """The provider failed. The client does not try again by itself, since another attempt may be billed."""

    code = "provider_failed"


class OutcomeUnknownError(MeshError):
    """The work may or may not have been done."""

    code = "outcome_unknown"


class UnavailableError(MeshError):
    """The mesh did not answer for as long as the client retried."""

    code = "unavailable"


class DeadlineExceededError(MeshError):
    """The work has not ended in time. It may still be going on."""

    code = "deadline_exceeded"


_BY_CODE = {kind.code: kind for kind in MeshError.__subclasses__()}
