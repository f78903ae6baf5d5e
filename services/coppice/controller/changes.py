"""Folds each event into its workload, and marks the few decisions that it can affect."""

from collections.abc import Iterable

from coppice.api import labels, names
from coppice.api.kinds import CLIQUE, GANG, GROUP, HPA, RESOURCE_CLAIM, SERVICE, Kind
from coppice.controller.actions import subject_of
from coppice.controller.backends import BACKENDS, POD_GROUP_KINDS
from coppice.controller.conditions import find_condition
from coppice.controller.counts import Clique
from coppice.controller.decisions import claims
from coppice.controller.decisions.recovery import breached_since
from coppice.controller.decisions.updates import Update
from coppice.controller.plan import Plan
from coppice.controller.records import Pod, Resource, number
from coppice.controller.ripples import mark_paced, mark_set_status, post
from coppice.controller.takeover import GROVE_FINALIZERS
from coppice.controller.tasks import Concern, qualified
from coppice.controller.traits import Traits
from coppice.controller.workload import Exits, Workload

CONCERNS = {
    GROUP: Concern.GROUP,
    CLIQUE: Concern.CLIQUE,
    GANG: Concern.GANG,
    SERVICE: Concern.SERVICE,
    HPA: Concern.AUTOSCALER,
}
_STATUS_CONCERNS = {GROUP: Concern.GROUP_STATUS, CLIQUE: Concern.CLIQUE_STATUS, GANG: Concern.GANG_STATUS}
# A pod that finishes after this long does not continue the streak of those before it.
_STREAK_SECONDS = 600


def set_changed(workload: Workload, old: Resource | None, new: Resource | None, now: float) -> None:
    workload.dependents.update(old, new)
    _mark_finalizers(workload, new)
    if new:
        workload.sets[new.kind] = new
    elif old:
        del workload.sets[old.kind]
    before = workload.root
    workload.root = root = min(
        workload.sets.values(), key=lambda each: _seniority(each, before), default=None
    )
    for kind in workload.sets:
        mark_paced(workload, Concern.SET_STATUS, kind.name, now)

    if not (root and before and (root.uid, root.generation) == (before.uid, before.generation)):
        workload.traits = Traits.of(root) if root else Traits()
        _mark_claims(workload, claims.OF_SET)
    if not (root and before and root.uid == before.uid):
        workload.plan = workload.answer = workload.deletion = None
        workload.revision += 1
        workload.agenda.unconfirmed.clear()
        workload.agenda.blocked.clear()
        workload.agenda.setbacks.forget_refusals()
        review(workload, workload.children[GROUP], workload.children[CLIQUE], now)
    elif root.generation != before.generation:
        workload.revision += 1
        workload.agenda.setbacks.forget_refusals()
    elif workload.plan:
        _mark_update_moved(workload, workload.plan, Update.of(before), Update.of(root), now)
    if root and before and (root.labels, root.annotations) != (before.labels, before.annotations):
        surroundings_changed(workload, now)


def surroundings_changed(workload: Workload, now: float) -> None:
    """For the rare change that can bear on every gang: of the set's metadata, a topology, a scheduler."""
    for gang in workload.gangs():
        for concern in (Concern.GANG, Concern.POD_GROUP, Concern.GATES, Concern.GANG_STATUS):
            workload.agenda.mark(concern, gang)
    for concern, name in workload.agenda.blocked:
        workload.agenda.mark(concern, name)
    mark_set_status(workload, now)


def admission_answered(workload: Workload, gang: str, now: float) -> None:
    workload.agenda.mark(Concern.GATES, gang)
    workload.agenda.mark(Concern.STRANDED, gang)
    mark_paced(workload, Concern.GANG_STATUS, gang, now)
    mark_set_status(workload, now)


def child_changed(workload: Workload, old: Resource | None, new: Resource | None, now: float) -> None:
    child = new or old
    assert child
    kind, name, agenda = child.kind, child.name, workload.agenda
    workload.dependents.update(old, new)
    was_owned = workload.owned(kind, name)
    if new:
        workload.children[kind][name] = new
    else:
        del workload.children[kind][name]
    if kind is RESOURCE_CLAIM:
        _claim_changed(workload, old, new)
    elif kind in POD_GROUP_KINDS:
        # One generation can read differently after an upgrade of the CRD.
        if not (old and new and _same_but_for_status(old, new) and old.spec == new.spec):
            agenda.mark(Concern.POD_GROUP, name)
            agenda.mark(Concern.GATES, name)
    else:
        _planned_child_changed(workload, old, new, was_owned, now)


def _claim_changed(workload: Workload, old: Resource | None, new: Resource | None) -> None:
    if old:
        workload.claims[task := claims.task_of(old)].discard(old.name)
        if not workload.claims[task]:
            del workload.claims[task]
    if new:
        workload.claims[claims.task_of(new)].add(new.name)
        workload.agenda.wake(subject_of(new))
    if not (old and new and _same_but_for_status(old, new)):
        for claim in filter(None, (old, new)):
            _mark_claims(workload, claims.task_of(claim))


def _mark_claims(workload: Workload, task: str) -> None:
    if workload.traits.shares_claims:
        workload.agenda.mark(Concern.CLAIMS, task)


def _mark_finalizers(workload: Workload, holder: Resource | None) -> None:
    if holder and not GROVE_FINALIZERS.isdisjoint(holder.finalizers):
        workload.agenda.mark(Concern.FINALIZERS, qualified(holder.kind, holder.name))


def _planned_child_changed(
    workload: Workload, old: Resource | None, new: Resource | None, was_owned: Resource | None, now: float
) -> None:
    child = new or old
    assert child
    kind, name, agenda = child.kind, child.name, workload.agenda
    _mark_finalizers(workload, new)
    if kind in _STATUS_CONCERNS:
        mark_paced(workload, _STATUS_CONCERNS[kind], name, now)
    if not (old and new and _same_but_for_status(old, new)):
        if kind is GANG and new and workload.owned(kind, name):
            mark_paced(workload, Concern.GANG, name, now)
        else:
            agenda.mark(CONCERNS[kind], name)
        if kind is GANG and workload.traits.scheduler in BACKENDS:
            agenda.mark(Concern.POD_GROUP, name)
        mark_set_status(workload, now)

    if kind is CLIQUE:
        if old:
            workload.members[old.labels.get(labels.GROUP, "")].discard(name)
        if new:
            workload.members[new.labels.get(labels.GROUP, "")].add(name)
        review(workload, (), (name,), now)
        if old and old.spec.get("startsAfter") != child.spec.get("startsAfter"):
            agenda.mark(Concern.START_ORDER, child.labels.get(labels.GANG, ""))
        if old and find_condition(old.status, "UpdateInProgress") != find_condition(
            child.status, "UpdateInProgress"
        ):
            mark_set_status(workload, now)
    elif kind is GANG:
        agenda.mark(Concern.GATES, name)
    elif kind is GROUP:
        owned = workload.owned(kind, name)
        # Whether its members count, and whether they may be created or pruned, depends on the group.
        moved = (was_owned and (was_owned.uid, was_owned.replicas)) != (owned and (owned.uid, owned.replicas))
        members = _members(workload, name) if moved else []
        review(workload, (name,), members, now)
        for member in members:
            agenda.mark(Concern.CLIQUE, member)
        agenda.mark(Concern.RECOVERY, str(child.index(labels.SET_REPLICA)))
        mark_set_status(workload, now)


def pod_changed(workload: Workload, old: Pod | None, new: Pod | None, now: float) -> None:
    pod = new or old
    assert pod
    workload.dependents.update(old, new)
    clique = workload.cliques.get(pod.clique) or workload.cliques.setdefault(pod.clique, Clique(pod.clique))
    if new and new.finished and not new.deleting and old and clique.holders.get(old.index) is old:
        last = workload.exits.get((clique.name, pod.index))
        streak = last.streak if last and now - last.at < _STREAK_SECONDS else 0
        workload.exits[clique.name, pod.index] = Exits(streak + 1, now)
    clique.set_pod(pod.name, new)
    post(workload, clique, now)


def _mark_update_moved(workload: Workload, plan: Plan, old: Update, new: Update, now: float) -> None:
    if old == new:
        return
    everywhere = old._replace(replica=None) != new._replace(replica=None)
    replicas = range(plan.layout.replicas) if everywhere else {old.replica, new.replica} - {None}
    for replica in replicas:
        assert replica is not None
        workload.agenda.mark(Concern.ROLLOUT, str(replica))
        workload.agenda.mark(Concern.RECOVERY, str(replica))
        for group in plan.groups_of.get(replica, ()):
            mark_paced(workload, Concern.GROUP_STATUS, group, now)
        for clique in workload.index.replica(replica).cliques:
            workload.agenda.mark(Concern.CLIQUE, clique)
            mark_paced(workload, Concern.CLIQUE_STATUS, clique, now)


def _seniority(candidate: Resource, incumbent: Resource | None) -> tuple[object, ...]:
    # Timestamps count whole seconds; on a tie, whoever has been served so far goes on being served.
    refused = find_condition(candidate.status, "Accepted").get("reason") == "NameTaken"
    return candidate.created, refused, not (incumbent and incumbent.uid == candidate.uid), candidate.uid


def _same_but_for_status(old: Resource, new: Resource) -> bool:
    # A Service has no generation.
    return (old.spec == new.spec if not new.generation else old.generation == new.generation) and all(
        getattr(old, field) == getattr(new, field)
        for field in ("labels", "annotations", "owner", "deleting", "finalizers")
    )


def _members(workload: Workload, group: str) -> list[str]:
    """Planned or existing. Their names can be listed without visiting the set's other cliques."""
    found = dict.fromkeys(workload.members.get(group, ()))
    if workload.plan and group in workload.plan.groups:
        for replica in range(workload.plan.groups[group].replicas):
            for member in workload.plan.group_template_of(group).clique_names:
                found[names.child(group, replica, member)] = None
    return list(found)


def review(workload: Workload, groups: Iterable[str], cliques: Iterable[str], now: float) -> None:
    """Works out again whether these are the set's own, and what they count for."""
    for name in groups:
        _review_scale(workload, GROUP, name)
        _mark_claims(workload, qualified(GROUP, name))
    for name in cliques:
        _mark_claims(workload, qualified(CLIQUE, name))
        _review_scale(workload, CLIQUE, name)
        resource = workload.owned(CLIQUE, name)
        clique = workload.cliques.get(name) or workload.cliques.setdefault(name, Clique(name))
        if clique.resource:
            workload.broken[clique.resource.index(labels.SET_REPLICA)].discard(name)
        clique.set_resource(resource, workload.target_hash(resource) if resource else "")
        if resource and breached_since(clique):
            workload.broken[resource.index(labels.SET_REPLICA)].add(name)
        post(workload, clique, now)


def _review_scale(workload: Workload, kind: Kind, name: str) -> None:
    child = workload.children[kind].get(name)
    # An orphan's count is taken before it is adopted, or the layout could prune what it brings along.
    counts = child and not child.deleting and (child.owner is None or workload.owned(kind, name))
    scaled = None
    if child and counts and child.replicas != number(child.annotations.get(labels.TEMPLATE_REPLICAS), -1):
        scaled = child.replicas
    if workload.scaled[kind].get(name) != scaled:
        workload.revision += 1
        if scaled is None:
            del workload.scaled[kind][name]
        else:
            workload.scaled[kind][name] = scaled
