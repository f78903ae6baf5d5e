"""When a failed request is tried again."""

import tenacity

from coppice.kube import errors
from coppice.kube.backoff import backoff

_LONGEST_RETRY_AFTER = 60


def retrying(*also: type[Exception], attempts: int = 8) -> tenacity.AsyncRetrying:
    """Retries 429, 5xx, timeouts and dropped connections: for about five seconds, or as Retry-After asks."""
    return tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type((errors.Transient, *also)),
        wait=_wait,
        stop=tenacity.stop_after_attempt(attempts),
        reraise=True,
    )


def retry_after(error: BaseException | None) -> float:
    return min(error.retry_after, _LONGEST_RETRY_AFTER) if isinstance(error, errors.Transient) else 0


def _wait(state: tenacity.RetryCallState) -> float:
    asked = retry_after(state.outcome.exception() if state.outcome else None)
    return asked + backoff(state.attempt_number, first=0.05, longest=2)
