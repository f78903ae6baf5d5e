"""A service process on the real serving code, whose handlers do what each request names."""

import asyncio
import sys

import grpc
import structlog

from coppice.serving.config import Config
from coppice.serving.process import run_until_signal
from coppice.serving.rpc import RpcError
from coppice.serving.server import serving
from coppice.serving.telemetry import telemetry
from coppice_client.v1 import deleter_pb2, deleter_pb2_grpc

log = structlog.get_logger()


async def act(action):
    log.info("began", action=action)
    try:
        if action == "refuse":
            raise RpcError(grpc.StatusCode.FAILED_PRECONDITION, "NOT_NOW", "not now")
        if action == "ramble":
            raise RpcError(grpc.StatusCode.INVALID_ARGUMENT, "TOO_LONG", "\ud800" + "é" * 50_000)
        if action == "crash":
            raise KeyError("an internal detail")
        if action.startswith("hang"):
            await asyncio.Future()
    finally:
        log.info("ended", action=action)


class Scripted(deleter_pb2_grpc.DeleterServiceServicer):
    async def Sweep(self, request, context):
        await act(request.set_name)
        return deleter_pb2.SweepResponse(scanned=len(request.namespace))

    async def RunCascade(self, request, context):
        yield deleter_pb2.RunCascadeResponse()
        await act(request.set_name)
        while request.set_name == "flood":
            yield deleter_pb2.RunCascadeResponse()


async def main(listen):
    def register(server):
        deleter_pb2_grpc.add_DeleterServiceServicer_to_server(Scripted(), server)

    async with serving(listen, Config(), deleter_pb2.DESCRIPTOR, register):
        await asyncio.Future()


if __name__ == "__main__":
    with telemetry("scripted", "info"):
        run_until_signal(main(sys.argv[1]))
