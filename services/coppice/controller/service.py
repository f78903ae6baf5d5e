"""The controller's process and its read-only gRPC service."""

from functools import partial

import grpc

from coppice.controller.counts import Tally
from coppice.controller.decisions.child_status import gang_phase
from coppice.controller.decisions.gates import base_of
from coppice.controller.leadership import Leadership
from coppice.controller.metrics import reporting_gangs
from coppice.controller.records import Resource
from coppice.controller.workload import Workload
from coppice.kube.credentials import load_credentials
from coppice.kube.informer import Key
from coppice.kube.lease import identity_of
from coppice.serving.config import Config
from coppice.serving.rpc import Context, RpcError
from coppice.serving.server import serving
from coppice_client.transport import TlsDirectory
from coppice_client.v1 import controller_pb2 as pb
from coppice_client.v1 import controller_pb2_grpc


async def run_controller(listen: str, config: Config, planner_address: str, deleter_address: str) -> None:
    """Serves until cancelled."""
    tls = TlsDirectory(config.tls_directory) if config.tls_directory else None
    leadership = Leadership(load_credentials(), config.controller, tls, planner_address, deleter_address)
    register = partial(
        controller_pb2_grpc.add_ControllerServiceServicer_to_server, ControllerService(leadership)
    )
    with reporting_gangs(leadership.workloads):
        # The address is held until the last write has ended, which is what makes it an identity.
        async with serving(listen, config, pb.DESCRIPTOR, register) as address:
            await leadership.run(identity_of(str(address)))


class ControllerService(controller_pb2_grpc.ControllerServiceServicer):
    def __init__(self, leadership: Leadership) -> None:
        self._leadership = leadership

    async def ListWorkloads(
        self, request: pb.ListWorkloadsRequest, context: Context
    ) -> pb.ListWorkloadsResponse:
        return pb.ListWorkloadsResponse(
            workloads=[
                _summary(workload, workload.root)
                for key, workload in sorted(self._workloads().items())
                if workload.root and request.namespace in ("", key[0])
            ]
        )

    async def DescribeWorkload(
        self, request: pb.DescribeWorkloadRequest, context: Context
    ) -> pb.DescribeWorkloadResponse:
        if not request.name:
            raise RpcError(grpc.StatusCode.INVALID_ARGUMENT, "NAME_REQUIRED", "name is empty")
        namespace = request.namespace or "default"
        workload = self._workloads().get((namespace, request.name))
        if not (workload and workload.root):
            message = f"no set named {request.name!r} in namespace {namespace!r}"
            raise RpcError(grpc.StatusCode.NOT_FOUND, "WORKLOAD_NOT_FOUND", message)
        return pb.DescribeWorkloadResponse(
            workload=_summary(workload, workload.root),
            gangs=[_gang(workload, name) for name in workload.gangs()],
        )

    def _workloads(self) -> dict[Key, Workload]:
        if (workloads := self._leadership.workloads()) is None:
            raise RpcError(
                grpc.StatusCode.UNAVAILABLE, "NOT_READY", "this replica is not leading, or is still starting"
            )
        return workloads


def _summary(workload: Workload, root: Resource) -> pb.Workload:
    return pb.Workload(
        kind=root.kind.name,
        namespace=root.namespace,
        name=root.name,
        uid=root.uid,
        replicas=root.replicas,
        available_replicas=root.status.get("availableReplicas", 0),
        gangs=len(workload.gangs()),
        pods=_counts(workload.index.total.tally),
        deleting=root.deleting,
    )


def _gang(workload: Workload, name: str) -> pb.Gang:
    members = workload.index.gang(name)
    order = workload.plan.gangs[name].cliques if workload.plan else sorted(members.cliques)
    return pb.Gang(
        name=name,
        base_gang=base_of(workload, name),
        phase=gang_phase(workload, name),
        pods=_counts(members.tally),
        cliques=[
            pb.Clique(name=clique.name, min_available=clique.resource.minimum, pods=_counts(clique.tally()))
            for clique in map(members.cliques.get, order)
            if clique and clique.resource
        ],
    )


def _counts(tally: Tally) -> pb.PodCounts:
    return pb.PodCounts(
        desired=tally.desired,
        created=tally.created,
        gated=tally.held,
        assigned=tally.assigned,
        ready=tally.ready,
    )
