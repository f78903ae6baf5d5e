"""Puts objects in a namespace as NVIDIA's operator leaves them, for a set with a clique and a group."""

import copy

from coppice.api import labels
from coppice.api.kinds import CLIQUE, GANG, GROUP, POD, POD_CLIQUE_SET
from tests.support.builders import clique, group, pod_clique_set

GENERATION_HASH = "54ff8c5d8b7d559485db"
HASHES = {"front": "69b7958bdd667448ff8", "worker": "54ddb4c77cd7c68b7bc"}
_GROUP_VARIABLES = [{"name": "GROVE_PCSG_TEMPLATE_NUM_PODS", "value": "2"}]


def manifest():
    """As its author wrote it."""
    cliques = [clique("front", 2), clique("worker", 2)]
    # As in many a Helm chart. The operator's own value wins on the PodClique.
    cliques[1]["labels"] = {labels.NAME: "model"}
    return pod_clique_set(
        "old", cliques, [group("model", ["worker"], replicas=2)], cliqueStartupType="CliqueStartupTypeInOrder"
    )


def _defaulted(written):
    """By Grove's webhook and a round trip through Go's types."""
    stored = copy.deepcopy(written)
    template = stored["spec"]["template"]
    template |= {"terminationDelay": "4h0m0s", "headlessServiceConfig": {"publishNotReadyAddresses": True}}
    for spec in (each["spec"] for each in template["cliques"]):
        spec["minAvailable"] = spec["replicas"]
        spec["podSpec"] |= {"restartPolicy": "Always", "terminationGracePeriodSeconds": 30}
        spec["podSpec"]["containers"][0]["resources"] = {}
    return stored


class Grove:
    def __init__(self, user):
        self.user = user

    async def run(self, front_indexes=(0, 1), outdated=(), update_ended=False):
        """`outdated` names the hostnames of pods that Grove has not updated."""
        user, stored = self.user, _defaulted(manifest())
        await user.apply(manifest())
        patch = {"metadata": {"finalizers": ["grove.io/podcliqueset.grove.io"]}, "spec": stored["spec"]}
        root = await user.kube.patch(POD_CLIQUE_SET, user.namespace, "old", patch)
        status = {
            "currentGenerationHash": GENERATION_HASH,
            "observedGeneration": root["metadata"]["generation"],
        }
        if outdated:
            times = ["updateStartedAt", "updateEndedAt"] if update_ended else ["updateStartedAt"]
            status["updateProgress"] = dict.fromkeys(times, root["metadata"]["creationTimestamp"])
        await user.kube.replace(
            POD_CLIQUE_SET, user.namespace, root | {"status": status}, subresource="status"
        )

        front, worker = (each["spec"] for each in stored["spec"]["template"]["cliques"])
        worker["podSpec"]["containers"][0]["env"] = _GROUP_VARIABLES
        spec = {"replicas": 2, "minAvailable": 1, "cliqueNames": ["worker"]}
        model = await self._create(GROUP, "old-0-model", root, {}, spec)
        await self._clique("old-0-front", root, {labels.GANG: "old-0"}, front, front_indexes, outdated)
        for replica, gang in enumerate(("old-0", "old-0-model-0")):
            tags = {labels.GANG: gang, labels.GROUP: "old-0-model", labels.GROUP_REPLICA: str(replica)}
            tags |= {labels.BASE_GANG: "old-0"} if replica else {}
            spec = worker if replica else worker | {"startsAfter": ["old-0-front"]}
            await self._clique(f"old-0-model-{replica}-worker", model, tags, spec, (0, 1), outdated)
            await self._create(GANG, gang, root, {}, {"podgroups": []})
        return await user.ready(6)

    async def _clique(self, name, owner, tags, spec, indexes, outdated):
        tags = tags | {labels.NAME: name, labels.TEMPLATE_HASH: HASHES[spec["roleName"]]}
        made = await self._create(CLIQUE, name, owner, tags, spec)
        made["status"] = {"currentPodCliqueSetGenerationHash": GENERATION_HASH}
        await self.user.kube.replace(CLIQUE, self.user.namespace, made, subresource="status")
        for index in indexes:
            hostname = f"{name}-{index}"
            own = {labels.CLIQUE: name, labels.POD_INDEX: str(index)}
            own |= {labels.TEMPLATE_HASH: "7d9c5b8f6d4c9b7f88d"} if hostname in outdated else {}
            pod = spec["podSpec"] | {"hostname": hostname, "subdomain": "old-0"}
            await self._create(POD, f"{name}-", made, tags | own, pod)

    async def _create(self, kind, name, owner, tags, spec):
        reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
        reference |= {key: owner["metadata"][key] for key in ("name", "uid")} | {"blockOwnerDeletion": True}
        metadata = {
            "generateName" if kind is POD else "name": name,
            "labels": labels.of_set("old") | {labels.SET_REPLICA: "0"} | tags,
            "ownerReferences": [reference],
        }
        if kind in (CLIQUE, GROUP):
            metadata["finalizers"] = [f"grove.io/{kind.name.lower()}.grove.io"]
        return await self.user.kube.create(kind, self.user.namespace, {"metadata": metadata, "spec": spec})
