"""The definition of garbage, written the slow and obvious way, and random graphs to try it on."""

from coppice.api.kinds import CLIQUE, GROUP, POD, POD_CLIQUE_SET, SERVICE
from coppice.api.labels import FOREGROUND, ORPHAN
from coppice.deleter.graph import Node, Owner, Ref

_LEVELS = (POD_CLIQUE_SET, GROUP, CLIQUE, CLIQUE, POD, POD, POD, SERVICE)
_POSSIBLE_OWNERS = {
    POD_CLIQUE_SET: (),
    GROUP: (POD_CLIQUE_SET,),
    CLIQUE: (POD_CLIQUE_SET, GROUP),
    POD: (CLIQUE,),
    SERVICE: (POD_CLIQUE_SET,),
}


def node(uid, *owners, kind=CLIQUE, state=""):
    """`state` is "", "terminating", "foreground" or "orphan"."""
    finalizers = {"foreground": (FOREGROUND,), "orphan": (ORPHAN,), "terminating": ("example.com/hold",)}
    references = tuple(Owner(CLIQUE, owner, owner) for owner in owners)
    return Node(Ref(kind, "default", uid, uid), "1", references, finalizers.get(state, ()), bool(state))


def doomed(nodes):
    """What has to go when `nodes` is all that exists: garbage, and owners deleted in the foreground."""

    def sheltered(each):
        above = [nodes[owner.uid] for owner in each.owners if owner.uid in nodes]
        return any(ORPHAN in owner.finalizers or sheltered(owner) for owner in above)

    def dying(uid):
        if uid not in nodes:
            return True
        each = nodes[uid]
        garbage = each.owners and all(dying(owner.uid) for owner in each.owners)
        return not sheltered(each) and bool(garbage or FOREGROUND in each.finalizers)

    return set(filter(dying, nodes))


def random_graph(chance, width=4, states=("", "", "", "gone", "gone", "foreground", "orphan")):
    """Nodes, owners first, and the UIDs among them that are meant to be gone."""
    nodes, gone = {}, set()
    for kind in _LEVELS:
        candidates = [uid for uid, each in nodes.items() if each.ref.kind in _POSSIBLE_OWNERS[kind]]
        for _ in range(chance.randint(1, width)):
            uid = f"{kind.name.lower()}-{len(nodes)}"
            owners = chance.sample(candidates, min(len(candidates), chance.choice((0, 1, 1, 1, 1, 1, 2))))
            eventful = kind is POD_CLIQUE_SET or (kind in (GROUP, CLIQUE) and chance.random() < 0.4)
            state = chance.choice(states) if eventful else ""
            if state == "gone":
                gone.add(uid)
            nodes[uid] = node(uid, *owners, kind=kind, state="" if state == "gone" else state)
    return nodes, gone
