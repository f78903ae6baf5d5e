"""Gives each index of a clique exactly one pod."""

from collections.abc import Iterator

from coppice.api import labels, names
from coppice.api.kinds import CLIQUE, GANG, GROUP, POD, RESOURCE_CLAIM
from coppice.controller.actions import (
    Create,
    Note,
    Patch,
    Remove,
    Step,
    Subject,
    WaitFor,
    WaitForLayout,
    WaitUntil,
    seat_subject,
    subject_of,
)
from coppice.controller.counts import Clique
from coppice.controller.decisions.quorum import is_complete, is_scheduled
from coppice.controller.decisions.start_order import parents_are_ready
from coppice.controller.records import Pod, Resource, number
from coppice.controller.render.children import owner_reference
from coppice.controller.render.claims import claims_for_pod
from coppice.controller.render.pod_names import SLOTS, pod_name, recorded_slots, slot_in_use
from coppice.controller.render.pods import pod_manifest
from coppice.controller.tasks import Concern, Task
from coppice.controller.workload import Workload

_LONGEST_PAUSE = 300


def fill(workload: Workload, name: str, now: float) -> Iterator[Step]:
    """Adopts or creates a pod for each index that has none."""
    clique, root = workload.clique(name), workload.root
    if not (clique and clique.resource and root) or len(clique.holders) == clique.resource.replicas:
        return
    resource = clique.resource
    if subject_of(resource) in workload.agenda.busy:
        yield WaitFor(subject_of(resource))
        return
    if move := _unanswered_move(workload, resource):
        yield move
        return
    wanted = _accepted_replicas(workload, clique, resource)
    if wanted < resource.replicas or _unfilled_base(workload, resource):
        yield WaitForLayout()

    # Two live pods never share a hostname, so even a predecessor's pod holds its index until it is marked.
    occupied = {pod.index for pod in clique.leaving.values()}
    occupied |= {
        pod.index for pod in clique.strangers.values() if pod.owner and pod.owner[:2] == (CLIQUE.name, name)
    }
    orphans = {pod.index: pod for pod in clique.strangers.values() if _is_adoptable(pod)}
    may_start = parents_are_ready(workload, resource)
    moved: dict[int, int] = {}
    for index in range(wanted):
        if index in clique.holders or index in occupied:
            continue
        if orphan := orphans.get(index):
            body = {"metadata": {"ownerReferences": [owner_reference(resource)]}}
            yield Patch(
                orphan, body, exact=True, adopter=resource, note=Note("Adopted", f"Adopted Pod {orphan.name}")
            )
        elif (due := _replacement_time(workload, name, index)) > now:
            yield WaitUntil(due)
        elif awaited := _awaited(workload, resource, index):
            yield WaitFor(awaited)
        elif (slot := _free_slot(workload, resource, index)) == slot_in_use(resource, index):
            yield _create(workload, root, clique, index, may_start)
        elif slot is not None:
            moved[index] = slot
    if moved:
        yield Patch(
            resource, {"metadata": {"annotations": {labels.NAME_SLOTS: recorded_slots(resource, moved)}}}
        )


def trim(workload: Workload, name: str, _now: float) -> Iterator[Step]:
    """Removes pods that have finished, were restarted, share an index, or were scaled away."""
    clique = workload.clique(name)
    if not (clique and clique.resource and workload.root):
        return
    resource = clique.resource
    if subject_of(resource) in workload.agenda.busy:
        yield WaitFor(subject_of(resource))
        return
    for pod in sorted([*clique.leaving.values(), *clique.finished.values()], key=lambda pod: -pod.index):
        # No edit brings these back, so the set alone guards them and the deleter need not read every clique.
        final = pod.finished or clique.is_doomed(pod)
        if not final and pod.index >= resource.replicas and not workload.current_plan:
            yield WaitForLayout()
        else:
            guard = workload.root if final else resource
            yield Remove(pod, (guard,), note=Note("SuccessfulDelete", f"Deleted Pod {pod.name}"))


def _awaited(workload: Workload, clique: Resource, index: int) -> Subject | None:
    """The base gang's pods, a create for this index that is under way, or a claim that the pod would need."""
    if base := _unfilled_base(workload, clique):
        return Subject(GANG, base)
    if (seat := seat_subject(names.hostname(clique.name, index))) in workload.agenda.busy:
        return seat
    claims = claims_for_pod(workload.traits, clique, index)
    return next(
        (Subject(RESOURCE_CLAIM, each) for each in claims if not workload.owned(RESOURCE_CLAIM, each)), None
    )


def _unfilled_base(workload: Workload, clique: Resource) -> str:
    """A scaled gang's pods could only wait for it, and would use up the quota that it needs."""
    base = clique.labels.get(labels.BASE_GANG, "")
    return "" if not base or is_complete(workload, base) or is_scheduled(workload, base) else base


def _unanswered_move(workload: Workload, resource: Resource) -> Patch | None:
    """A move to other names that may have landed is repeated, or an index could get a pod under each name."""
    move = workload.agenda.unanswered.get(Task(Concern.PODS, resource.name))
    if move is None or move.target.uid != resource.uid:
        return None
    shown = move.body["metadata"]["annotations"].items() <= resource.annotations.items()
    return None if shown else Patch(resource, move.body)


def _accepted_replicas(workload: Workload, clique: Clique, resource: Resource) -> int:
    """The clique's count, unless the planner has yet to agree to it or the clique is about to be pruned."""
    plan, answer = workload.plan, workload.answer
    if workload.current_plan:
        return resource.replicas if plan and clique.name in plan.cliques else 0
    group = workload.owned(GROUP, resource.labels.get(labels.GROUP, ""))
    if group and resource.index(labels.GROUP_REPLICA) >= group.replicas:
        return 0
    asked = answer is not None and answer.revision == workload.revision
    if asked and answer and not any(violation.over_limit for violation in answer.violations):
        return resource.replicas
    known = max(
        plan.cliques[clique.name].replicas if plan and clique.name in plan.cliques else 0,
        number(resource.annotations.get(labels.TEMPLATE_REPLICAS), 0),
        max(clique.holders, default=-1) + 1,
    )
    return min(resource.replicas, known)


def _is_adoptable(pod: Pod) -> bool:
    """Labels alone can be copied; the name and the hostname have to be a clique's too."""
    prefix, _, suffix = pod.name.rpartition("-")
    return pod.owner is None and prefix == pod.clique and len(suffix) == 5


def _replacement_time(workload: Workload, clique: str, index: int) -> float:
    """A pod that finishes is replaced at once, but one that does so again and again ever more slowly."""
    exits = workload.exits.get((clique, index))
    if exits is None or exits.streak < 2:
        return 0
    return exits.at + min(2.0 ** min(exits.streak - 2, 20), _LONGEST_PAUSE)


def _free_slot(workload: Workload, clique: Resource, index: int) -> int | None:
    first = slot_in_use(clique, index)
    slots = ((first + step) % SLOTS for step in range(SLOTS))
    exists = workload.surroundings.pod_exists
    return next(
        (slot for slot in slots if not exists((clique.namespace, pod_name(clique, index, slot)))), None
    )


def _create(workload: Workload, root: Resource, clique: Clique, index: int, may_start: bool) -> Create:
    resource = clique.resource
    assert resource
    name = pod_name(resource, index, slot_in_use(resource, index))
    body = pod_manifest(
        root,
        resource,
        name=name,
        index=index,
        cycle=clique.restart.cycle,
        may_start=may_start,
        claims=claims_for_pod(workload.traits, resource, index),
        init_image=workload.surroundings.config.init_image,
    )
    family = f"{resource.spec.get('roleName')}/{resource.labels.get(labels.TEMPLATE_HASH)}"
    seat = body["spec"]["hostname"]
    rivals = tuple(
        each
        for each in sorted(workload.agenda.maybe_created.get(seat, ()))
        if each != name and not workload.surroundings.pod_exists((resource.namespace, each))
    )
    return Create(POD, body, resource, family, Note("SuccessfulCreate", f"Created Pod {name}"), seat, rivals)
