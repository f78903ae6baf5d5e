"""Who may have a live object deleted. Each listener has a rule, and handlers ask before they delete."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import grpc

CONTROLLER_IDENTITY = b"coppice-controller"

Rule = Callable[[grpc.aio.ServicerContext[Any, Any]], bool]

# Whether the call being served may; set for each call from its listener's rule.
may_delete: ContextVar[bool] = ContextVar("may_delete", default=False)


def anyone(context: grpc.aio.ServicerContext[Any, Any]) -> bool:
    return True


def nobody(context: grpc.aio.ServicerContext[Any, Any]) -> bool:
    return False


def the_controller(context: grpc.aio.ServicerContext[Any, Any]) -> bool:
    """Only a DNS name of the verified certificate counts: no wildcard, and not the common name."""
    return CONTROLLER_IDENTITY in context.auth_context().get("peer_dns", ())
