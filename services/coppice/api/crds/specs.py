"""The schemas of the specs other than a set's.

Cliques, groups and gangs are written by the thousand from a set that was already checked, so their
schemas have no CEL and no defaults, and leave the bulky parts opaque.
"""

from coppice.api.crds.shapes import (
    DOMAIN,
    INT32,
    OPAQUE,
    REPLICAS,
    STRING,
    checked,
    described,
    list_of,
    one_of,
    record,
    rule,
    text,
)
from coppice.api.limits import MAX_TOPOLOGY_LEVELS

CLIQUE = record(
    "roleName",
    "replicas",
    "podSpec",
    roleName=STRING,
    replicas=described("Pods. Scale this to resize the clique.", REPLICAS),
    minAvailable=described("Pods that are scheduled all or nothing.", INT32),
    startsAfter=described("PodCliques that must be ready first.", list_of(STRING)),
    autoScalingConfig=record(minReplicas=INT32, maxReplicas=INT32, metrics=list_of(OPAQUE)),
    podSpec=described("A Kubernetes PodSpec.", OPAQUE),
)

GROUP = record(
    "replicas",
    "cliqueNames",
    replicas=described("Copies of the members. Scale this to resize the group.", REPLICAS),
    minAvailable=described("Replicas that belong to the base gang.", INT32),
    cliqueNames=described("The members' template names.", list_of(STRING)),
)

_GANG_CONSTRAINT = described(
    "The node labels whose value the pods must or should share.",
    record(packConstraint=record(required=STRING, preferred=STRING)),
)

GANG = record(
    "podgroups",
    # With typed entries, a write to a gang of 5,000 pods costs the API server twice as much.
    podgroups=described(
        "For each PodClique that is not idle: name, minReplicas, podReferences and topologyConstraint.",
        list_of(OPAQUE),
    ),
    topologyConstraint=_GANG_CONSTRAINT,
    topologyConstraintGroupConfigs=list_of(
        record(name=STRING, podGroupNames=list_of(STRING), topologyConstraint=_GANG_CONSTRAINT)
    ),
    priorityClassName=STRING,
    reuseReservationRef=record(namespace=STRING, name=STRING),
)

_WORD = "([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9]"
_LEVEL = record("domain", "key", domain=DOMAIN, key=text(63, f"^({_WORD}/)?{_WORD}$"))

TOPOLOGY_BINDING = record(
    "levels",
    levels=described(
        "The hierarchy, widest first: each domain and the node label that tells it.",
        checked(
            list_of(_LEVEL, at_least=1, at_most=MAX_TOPOLOGY_LEVELS),
            *(
                rule(
                    f"self.all(a, self.exists_one(b, a.{field} == b.{field}))", f"each {field} must be unique"
                )
                for field in ("domain", "key")
            ),
        ),
    ),
    schedulerTopologyBindings=described(
        "Schedulers whose topology object someone else manages.",
        list_of(
            record(
                "schedulerName",
                "topologyReference",
                schedulerName=one_of("kai-scheduler"),
                topologyReference=STRING,
            ),
            "schedulerName",
        ),
    ),
)
