"""Nodes that belong to one test, and sets that run on them alone."""

from coppice.api.kinds import GANG, NODE, POD, TOPOLOGY_BINDING
from tests.support import builders
from tests.support.user import condition, is_gated
from tests.support.waiting import eventually

BLOCK, RACK, HOST = "example.com/block", "example.com/rack", "kubernetes.io/hostname"
LEVELS = [{"domain": "block", "key": BLOCK}, {"domain": "rack", "key": RACK}, {"domain": "host", "key": HOST}]
TAINT = {"key": "example.com/broken", "effect": "NoSchedule"}


class Pool:
    """A node is named "<block>-<rack>-<number>" here, and has the test's namespace before that."""

    def __init__(self, cluster, user):
        self.cluster, self.user, self.kube, self.name = cluster, user, user.kube, user.namespace

    async def add(self, *nodes, gpus=8, cordoned=False):
        for node in nodes:
            block, rack, _ = node.split("-")
            await self.cluster.add_node(
                f"{self.name}-{node}",
                labels={"pool": self.name, BLOCK: block, RACK: rack},
                allocatable={"nvidia.com/gpu": gpus},
                unschedulable=cordoned,
            )
        for node in () if cordoned else nodes:
            await eventually(lambda node=node: self._is_untainted(node))

    async def _is_untainted(self, node):
        return not (await self.kube.get(NODE, "", f"{self.name}-{node}"))["spec"].get("taints")

    async def change(self, node, **spec):
        await self.kube.patch(NODE, "", f"{self.name}-{node}", {"spec": spec})

    async def bind_topology(self, levels=LEVELS, **spec):
        await self.kube.create(
            TOPOLOGY_BINDING, "", {"metadata": {"name": self.name}, "spec": {"levels": levels, **spec}}
        )

    def pack(self, **domains):
        return {"topologyName": self.name, "pack": domains}

    def clique(self, name, replicas=1, min_available=None, gpus=8, pod_spec=None, **extra):
        pod_spec = {"nodeSelector": {"pool": self.name}, **(pod_spec or {})}
        return builders.clique(name, replicas, min_available, gpus, pod_spec=pod_spec, **extra)

    def node_of(self, pod):
        return pod["spec"].get("nodeName", "").removeprefix(f"{self.name}-")

    def racks_of(self, pods, prefix=""):
        """With their block, as a rack's name repeats from one block to the next."""
        return {self.node_of(pod).rpartition("-")[0] for name, pod in pods.items() if name.startswith(prefix)}

    async def occupy(self, node, gpus=8, **spec):
        """With a pod that is none of Coppice's business."""
        container = {"name": "main", "image": "other", "resources": {"limits": {"nvidia.com/gpu": gpus}}}
        body = builders.pod(f"other-{node}", containers=[container], nodeName=f"{self.name}-{node}", **spec)
        return await self.kube.create(POD, self.name, body)

    async def held(self, gang, reason="NoRoom", saying=""):
        """Waits until admission holds pods of the gang back, and returns the message."""

        def is_held(item):
            found = condition(item, "Held")
            return found.get("reason") == reason and saying in found["message"]

        return condition(await self.user.until(GANG, gang, is_held), "Held")["message"]

    async def gated(self, selector=""):
        return sorted(name for name, pod in (await self.user.pods(selector)).items() if is_gated(pod))


def of(set_name):
    return f"app.kubernetes.io/part-of={set_name}"
