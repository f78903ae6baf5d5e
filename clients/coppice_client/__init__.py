"""A typed asyncio client for Coppice's three services. The messages are in `coppice_client.v1`.

    async with Controller("127.0.0.1:9090") as controller:
        listed = await controller.list_workloads(controller_pb2.ListWorkloadsRequest())

A call that fails raises CallError. An unusable address or certificate raises TransportError at once.
"""

from coppice_client._errors import CallError
from coppice_client._services import Controller, Deleter, Planner
from coppice_client.transport import TlsDirectory, TransportError

__all__ = ["CallError", "Controller", "Deleter", "Planner", "TlsDirectory", "TransportError"]
