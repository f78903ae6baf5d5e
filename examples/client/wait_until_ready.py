"""Asks the controller until a set's pods are ready: python wait_until_ready.py ADDRESS NAMESPACE NAME"""

import asyncio
import sys

import grpc

from coppice_client import CallError, Controller
from coppice_client.v1.controller_pb2 import DescribeWorkloadRequest


async def main(address: str, namespace: str, name: str) -> None:
    request = DescribeWorkloadRequest(namespace=namespace, name=name)
    async with Controller(address) as controller, asyncio.timeout(600):
        while True:
            try:
                described = await controller.describe_workload(request)
            except CallError as error:
                # The controller has not seen the set yet, or is failing over.
                if error.reason != "WORKLOAD_NOT_FOUND" and error.code != grpc.StatusCode.UNAVAILABLE:
                    raise
            else:
                running = described.gangs and all(gang.phase == "Running" for gang in described.gangs)
                if running and described.workload.pods.ready == described.workload.pods.desired:
                    break
            await asyncio.sleep(0.5)
    for gang in described.gangs:
        print(f"{gang.name}: {gang.pods.ready} pods ready")


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
