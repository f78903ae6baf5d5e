"""A set's packing constraints, resolved against its ClusterTopologyBinding."""

from typing import NamedTuple

from coppice.api.kinds import TOPOLOGY_BINDING
from coppice.controller.admission.state import Obstacle
from coppice.controller.conditions import Verdict
from coppice.controller.traits import Pack, Position, Traits
from coppice.controller.workload import Workload

SET_SCOPE = "set"


class Scope(NamedTuple):
    """Pods that are packed together. Its `key` is unique in a set replica, and names it in a status."""

    key: str
    pack: Pack


class Scopes(NamedTuple):
    """Those that one clique is in, widest first."""

    set: Scope | None
    group: Scope | None
    clique: Scope | None


def scopes_of(traits: Traits, clique: str, at: Position) -> Scopes:
    of_group = traits.of_group(at.group, at.set_replica).pack if at.group else None
    own = traits.of_clique(clique, at).pack
    return Scopes(
        traits.set.pack and Scope(SET_SCOPE, traits.set.pack),
        of_group and Scope(f"group/{at.group}-{at.group_replica}", of_group),
        own and Scope(f"clique/{clique}", own),
    )


def levels_of(workload: Workload) -> dict[str, str]:
    """The node label of each domain, widest first. Empty without a binding."""
    binding = workload.surroundings.find(TOPOLOGY_BINDING, workload.traits.topology_name)
    return {level["domain"]: level["key"] for level in binding.spec.get("levels", ())} if binding else {}


def topology_obstacle(workload: Workload) -> Obstacle | None:
    """A preference can be ignored. A requirement cannot, and a pod stays where it was first put."""
    required = {pack.required for pack in workload.traits.packs if pack.required}
    verdict = levels_unavailable(workload) if required - levels_of(workload).keys() else None
    return Obstacle(verdict.reason, verdict.message) if verdict else None


def levels_unavailable(workload: Workload) -> Verdict | None:
    """The set's TopologyLevelsUnavailable condition."""
    name, packs = workload.traits.topology_name, workload.traits.packs
    if not packs:
        return None
    if not name:
        return Verdict(None, "TopologyNameMissing", "No topologyConstraint has a topologyName")
    if not (levels := levels_of(workload)):
        return Verdict(None, "ClusterTopologyNotFound", f"There is no ClusterTopologyBinding named {name}")
    if missing := sorted({domain for pack in packs for domain in pack if domain} - levels.keys()):
        message = f"ClusterTopologyBinding {name} has no level {', '.join(missing)}"
        return Verdict(True, "ClusterTopologyLevelsUnavailable", message)
    return Verdict(False, "AllClusterTopologyLevelsAvailable", f"{name} has every level that the set names")
