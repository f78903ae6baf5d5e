"""How an API call fails.

ApiError
├── NotFound        404
├── Conflict        409: a precondition failed
│   └── AlreadyExists
├── Expired         410: list again
├── Refused         any other 4xx: permissions, quota, admission, an invalid object
└── Transient       worth retrying; a write may or may not have happened
    └── Throttled   429: the write did not happen
"""

from coppice.api import Json


class ApiError(Exception):
    def __init__(self, message: str, code: int = 0) -> None:
        super().__init__(message)
        self.code = code


class NotFound(ApiError):
    pass


class Conflict(ApiError):
    pass


class AlreadyExists(Conflict):
    pass


class Expired(ApiError):
    pass


class Refused(ApiError):
    pass


class Transient(ApiError):
    """`code` is 0 when no answer came: a timeout or a dropped connection."""

    def __init__(self, message: str, code: int = 0, retry_after: float = 0) -> None:
        super().__init__(message, code)
        self.retry_after = retry_after


class Throttled(Transient):
    pass


class CredentialsError(Exception):
    """No usable kubeconfig or in-cluster credentials."""


def from_status(code: int, status: Json, retry_after: float = 0) -> ApiError:
    message = str(status.get("message") or f"HTTP {code}")
    if code == 404:
        return NotFound(message, code)
    if code == 409:
        return (AlreadyExists if status.get("reason") == "AlreadyExists" else Conflict)(message, code)
    if code == 410:
        return Expired(message, code)
    if code == 429:
        return Throttled(message, code, retry_after)
    if code >= 500 or code == 408:
        return Transient(message, code, retry_after)
    return Refused(message, code)
