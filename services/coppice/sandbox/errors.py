"""How the sandbox fails."""


class SandboxError(Exception):
    """The sandbox cannot start or go on; the message says why."""
