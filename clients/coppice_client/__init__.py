"""A typed asyncio client for Coppice's three services. The messages are in `coppice_client.v1`."""

from coppice_client._errors import CallError
from coppice_client._services import Controller, Deleter, Planner

__all__ = ["CallError", "Controller", "Deleter", "Planner"]
