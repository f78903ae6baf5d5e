"""A cluster that only Helm has touched, and a stand-in for the kubelet that runs the chart's containers."""

import base64
import contextlib
import os
import re
import sys
from dataclasses import dataclass

import grpc
import yaml
from grpc_health.v1 import health_pb2, health_pb2_grpc

from coppice.api.kinds import CRD, Kind
from coppice.sandbox.binaries import find
from coppice.sandbox.processes import Process, reserved_port
from tests.support.chart import CHART, IMAGE, helm_for, token_of
from tests.support.cluster import Cluster
from tests.support.commands import Command
from tests.support.user import User

SYSTEM = "operators"
SERVICES = ("planner", "deleter", "controller")
DEPLOYMENT = Kind("apps/v1", "Deployment", "deployments")
CONFIG_MAP = Kind("v1", "ConfigMap", "configmaps")
SECRET = Kind("v1", "Secret", "secrets")


class Installation:
    def __init__(self, sandbox, kube):
        self.kube = kube
        self.cluster = Cluster(sandbox, kube)
        kubeconfig, cache = sandbox.workspace.kubeconfig, sandbox.workspace.state / "cache"
        self.helm = helm_for(kubeconfig, cache)
        self.kubectl = Command(find("kubectl"), env={"KUBECONFIG": kubeconfig, "KUBECACHEDIR": cache})
        self.user = User(kube, self.kubectl, "default")

    async def release(self, verb, *flags, name="gangs", namespace=SYSTEM, check=True):
        return await self.helm(verb, name, CHART, f"--namespace={namespace}", IMAGE, *flags, check=check)

    async def uninstall(self):
        await self.helm("uninstall", "gangs", f"--namespace={SYSTEM}", "--ignore-not-found")

    async def established(self):
        await self.kubectl("wait", "crd", "--all", "--for=condition=Established")

    async def crds(self):
        return {crd["metadata"]["name"]: crd for crd in await self.kube.list_all(CRD)}

    async def certificates(self):
        secrets = await self.kube.list_all(SECRET, SYSTEM, fields="type=kubernetes.io/tls")
        return {secret["metadata"]["name"]: secret["data"] for secret in secrets}

    async def pod_template(self, service):
        return (await self.kube.get(DEPLOYMENT, SYSTEM, f"coppice-{service}"))["spec"]["template"]


@dataclass
class Container:
    process: Process
    addresses: dict  # on loopback, by the port that the chart names


@contextlib.asynccontextmanager
async def containers(installation, directory, server):
    """Runs each Deployment's container as a process, against the API server at `server`.

    Only addresses and mount paths differ from what is in the cluster.
    """
    async with contextlib.AsyncExitStack() as stack:
        running = {}
        for service in SERVICES:
            running[service] = await _start(
                installation, service, directory / service, server, running, stack
            )
        yield running


async def _start(installation, service, root, server, peers, stack):
    spec = (await installation.pod_template(service))["spec"]
    (container,) = spec["containers"]
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    addresses = {}

    def listener(match):
        if match[1] not in addresses:
            addresses[match[1]] = f"127.0.0.1:{stack.enter_context(reserved_port())}"
        return addresses[match[1]]

    def localised(text):
        for path in mounts.values():
            text = text.replace(path, f"{root}{path}")
        if peer := re.fullmatch(rf"(--\w+=)coppice-(\w+)\.{SYSTEM}\.svc:(\d+)", text):
            return peer[1] + peers[peer[2]].addresses[peer[3]]
        return re.sub(r"(?:127\.0\.0\.1)?:(\d{4,5})\b", listener, text)

    for volume in spec["volumes"]:
        folder = root / mounts[volume["name"]].lstrip("/")
        folder.mkdir(parents=True)
        for name, text in (await _files(installation.kube, volume)).items():
            (folder / name).write_text(localised(text) if "configMap" in volume else text)

    kubeconfig = os.devnull
    if spec["automountServiceAccountToken"]:
        token = await token_of(installation.kube, SYSTEM, spec["serviceAccountName"])
        kubeconfig = installation.cluster.write_kubeconfig(
            root / "kubeconfig", server=server, token=token, namespace=SYSTEM
        )
    program, *arguments = (localised(word) for word in container["command"] + container["args"])
    env = {"KUBECONFIG": str(kubeconfig)} | {each["name"]: each["value"] for each in container.get("env", ())}
    process = Process(service, [sys.executable, "-m", program, *arguments], root / "log", env)
    stack.push_async_callback(process.stop)
    for probe in "startupProbe", "readinessProbe", "livenessProbe":
        address = addresses[str(container[probe]["grpc"]["port"])]
        await process.until(lambda address=address: answers_in_plaintext(address))
    return Container(process, addresses)


async def _files(kube, volume):
    if "configMap" in volume:
        return (await kube.get(CONFIG_MAP, SYSTEM, volume["configMap"]["name"]))["data"]
    data = (await kube.get(SECRET, SYSTEM, volume["secret"]["secretName"]))["data"]
    return {name: base64.b64decode(value).decode() for name, value in data.items()}


async def answers_in_plaintext(address):
    options = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    async with grpc.aio.insecure_channel(address, options) as channel:
        with contextlib.suppress(grpc.aio.AioRpcError):
            reply = await health_pb2_grpc.HealthStub(channel).Check(
                health_pb2.HealthCheckRequest(), timeout=5
            )
            return reply.status == health_pb2.HealthCheckResponse.SERVING
    return False


def write_chart(directory, crds, templates):
    for folder, manifests in {"crds": crds, "templates": templates}.items():
        (directory / folder).mkdir(parents=True)
        (directory / folder / "all.yaml").write_text(yaml.safe_dump_all(manifests))
    (directory / "Chart.yaml").write_text("{apiVersion: v2, name: other, version: 1.0.0}")
    return directory
