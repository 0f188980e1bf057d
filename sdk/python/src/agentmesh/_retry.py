"""Whether and when to try again."""

import logging
import random
import time

from agentmesh.errors import DeadlineExceededError, MeshError, UnavailableError

logger = logging.getLogger("agentmesh")

_SHORTEST_PAUSE = 0.1
_LONGEST_PAUSE = 2.0


class Retry:
    """Paces the attempts at one call or stream, and gives up once they have failed for some seconds."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self.succeeded()

    def succeeded(self) -> None:
        """Forget the failures so far."""
        self._pause = _SHORTEST_PAUSE
        self._give_up_at: float | None = None

    def pause_after(self, error: MeshError) -> float:
        """Return the seconds until the next attempt, or raise the error if there is to be none."""
        if not _is_temporary(error) or self._seconds <= 0:
            raise error
        if self._give_up_at is None:
            self._give_up_at = time.monotonic() + self._seconds
            level = logging.INFO if error.details.retry_after_ms else logging.WARNING
            logger.log(level, "%s (trying again for %g s)", error, self._seconds)
        if time.monotonic() >= self._give_up_at:
            raise error
        # The jitter keeps the clients of a lost bridge from all returning at once.
        pause = self._pause * random.uniform(0.5, 1)
        self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        return max(pause, (error.details.retry_after_ms or 0) / 1000)


def _is_temporary(error: MeshError) -> bool:
    if not error.retryable:
        return False
    if error.details.retry_after_ms:  # A rate limit is waited out. A full quota or disk is the caller's to deal with.
        return error.details.retry_after_ms <= _LONGEST_PAUSE * 1000
    return isinstance(error, UnavailableError | DeadlineExceededError)
