"""The ResourceClaims that a set, a group or a clique shares, and a pod's references to them."""

from collections.abc import Sequence
from typing import NamedTuple

from coppice.api import Json, labels, names
from coppice.api.kinds import CLIQUE, GROUP
from coppice.controller.counts import Place
from coppice.controller.records import Resource
from coppice.controller.traits import Level, Share, Traits

# The labels that name a claim's owner and its replica. A set needs no name beyond part-of.
OWNER_LABELS = {CLIQUE: labels.CLIQUE, GROUP: labels.GROUP}
_INDEX_LABELS = {CLIQUE: labels.POD_INDEX, GROUP: labels.GROUP_REPLICA}


class Claim(NamedTuple):
    share: Share
    labels: dict[str, str]


def claims_of(traits: Traits, owner: Resource, replicas: int) -> dict[str, Claim]:
    tags = {**labels.of_set(traits.set_name), labels.COMPONENT: "resource-claim"}
    if owner.kind in OWNER_LABELS:
        tags[OWNER_LABELS[owner.kind]] = owner.name
    claims = {}
    for share in level_of(traits, owner).shares:
        for index in range(replicas if share.per_replica else 1):
            indexed = {index_label(owner): str(index)} if share.per_replica else {}
            claims[_name(owner.name, index, share)] = Claim(share, tags | indexed)
    return claims


def index_label(owner: Resource) -> str:
    return _INDEX_LABELS.get(owner.kind, labels.SET_REPLICA)


def level_of(traits: Traits, owner: Resource) -> Level:
    if owner.kind is CLIQUE:
        return traits.of_clique(owner.name, Place.of(owner))
    return traits.of_group(owner.name, owner.index(labels.SET_REPLICA)) if owner.kind is GROUP else traits.set


def claims_for_pod(traits: Traits, clique: Resource, index: int) -> list[str]:
    if not traits.shares_claims:
        return []
    place = Place.of(clique)
    own, group = traits.of_clique(clique.name, place), traits.of_group(place.group, place.set_replica)
    owners = (
        (traits.set, traits.set_name, place.set_replica),
        (group, place.group, place.group_replica),
        (own, clique.name, index),
    )
    return [
        _name(owner, replica, share)
        for level, owner, replica in owners
        for share in sorted(level.shares, key=lambda share: share.per_replica)
        if not (share.cliques or share.groups) or own.name in share.cliques or group.name in share.groups
    ]


def with_claims(pod_spec: Json, claims: Sequence[str]) -> Json:
    if not claims:
        return pod_spec

    def using(container: Json) -> Json:
        resources = container.get("resources") or {}
        used = [*(resources.get("claims") or ()), *({"name": name} for name in claims)]
        return {**container, "resources": {**resources, "claims": used}}

    references = ({"name": name, "resourceClaimName": name} for name in claims)
    return {
        **pod_spec,
        "resourceClaims": [*(pod_spec.get("resourceClaims") or ()), *references],
        **{key: list(map(using, pod_spec.get(key) or ())) for key in ("containers", "initContainers")},
    }


def _name(owner: str, replica: int, share: Share) -> str:
    return names.child(owner, replica, share.name) if share.per_replica else f"{owner}-all-{share.name}"
