"""Brings one child of a set in line with the layout: creates, adopts, mends or prunes it."""

from collections.abc import Callable, Iterator
from functools import partial

from coppice.api import labels
from coppice.api.kinds import CLIQUE, GANG, GROUP, HPA, SERVICE, Kind
from coppice.controller.actions import Blocked, Create, Note, Patch, Remove, Step, WaitForLayout, WaitUntil
from coppice.controller.decisions.quorum import is_complete
from coppice.controller.decisions.updates import Update
from coppice.controller.plan import Plan
from coppice.controller.records import Resource
from coppice.controller.render import children as render
from coppice.controller.render.children import Wanted
from coppice.controller.render.gangs import wanted_gang, with_references
from coppice.controller.render.patches import patch_towards
from coppice.controller.tasks import Concern, Task
from coppice.controller.workload import Workload

Render = Callable[[Resource, Plan, str, Resource | None], Wanted]


def sync_group(workload: Workload, name: str, _now: float) -> Iterator[Step]:
    return _sync(workload, GROUP, name, render.wanted_group)


def sync_service(workload: Workload, name: str, now: float) -> Iterator[Step]:
    base = workload.index.gang(name).tally
    if name not in workload.children[SERVICE] and base.created == base.gated and _is_filling(workload, name):
        # Kubernetes goes through all of a Service's pods for each one that is created, and none runs yet.
        yield WaitUntil(now + workload.pace)
    else:
        yield from _sync(workload, SERVICE, name, render.wanted_service)


def _is_filling(workload: Workload, gang: str) -> bool:
    plan, busy = (
        workload.current_plan,
        workload.agenda.is_working_on(Concern.GROUP, Concern.CLIQUE, Concern.PODS),
    )
    return busy and plan is not None and gang in plan.gangs and not is_complete(workload, gang)


def sync_autoscaler(workload: Workload, name: str, _now: float) -> Iterator[Step]:
    return _sync(workload, HPA, name, render.wanted_autoscaler)


def sync_clique(workload: Workload, name: str, now: float) -> Iterator[Step]:
    if (until := _gives_way_until(workload, name)) > now:
        yield Blocked("waiting for the deleted group's pods to go")
        yield WaitUntil(until)
        return

    def wanted(root: Resource, plan: Plan, name: str, live: Resource | None) -> Wanted:
        latest = render.wanted_clique(root, plan, name, live)
        if live and _keeps_its_template(workload, root, plan, live):
            return render.on_its_old_template(latest, live)
        return latest

    yield from _sync(workload, CLIQUE, name, wanted)
    plan, root, live = workload.current_plan, workload.root, workload.owned(CLIQUE, name)
    if plan and root and live and not _is_on_target(workload, live) and _is_unrecorded(root, plan):
        # Not in line yet: a pod lost now would come back on the old template.
        yield Blocked()


def _gives_way_until(workload: Workload, name: str) -> float:
    """A deleted group's pods hold the room that the new ones need, so their deletion has the right of way."""
    plan = workload.plan
    if not (plan and (planned := plan.cliques.get(name))) or name in workload.children[CLIQUE]:
        return 0
    # Scaled gangs get no lost pod back until their base gang is whole.
    is_awaited = not planned.base_gang and len(plan.gangs_of[planned.set_replica]) > 1
    return 0 if is_awaited else workload.dependents.busy_until.get(planned.group, 0)


def sync_gang(workload: Workload, name: str, now: float) -> Iterator[Step]:
    plan, live = workload.current_plan, workload.owned(GANG, name)
    awaited = live and Task(Concern.GANG, name) in workload.agenda.unconfirmed
    if not awaited and _is_filling(workload, name):
        # A PodGang can be half a megabyte, so it is not rewritten for every few pods.
        yield WaitUntil(now + workload.pace)
        return
    yield from _sync(workload, GANG, name, partial(wanted_gang, workload))
    if live and not plan:
        entries = live.spec.get("podgroups", [])
        if (refreshed := with_references(workload, entries)) != entries:
            yield Patch(live, {"spec": {"podgroups": refreshed}})


def _is_on_target(workload: Workload, live: Resource) -> bool:
    return live.labels.get(labels.TEMPLATE_HASH) == workload.target_hash(live)


def _is_unrecorded(root: Resource, plan: Plan) -> bool:
    return Update.of(root).hash not in (None, plan.layout.generation_hash)


def _keeps_its_template(workload: Workload, root: Resource, plan: Plan, live: Resource) -> bool:
    if _is_on_target(workload, live):
        return False
    if _is_unrecorded(root, plan):
        # The update is recorded first. Otherwise a quick rollback could leave a pod that nobody knows about.
        return True
    # A group replica never mixes versions: its members change over together, when its turn comes.
    planned, update = plan.cliques[live.name], Update.of(root)
    rolling = not plan.layout.update_on_delete and (update.open or update.hash is None)
    return rolling and workload.index.unit(planned.group, planned.group_replica).tally.outdated > 0


def _sync(workload: Workload, kind: Kind, name: str, wanted: Render) -> Iterator[Step]:
    plan, root, live = workload.current_plan, workload.root, workload.children[kind].get(name)
    if not (plan and root):
        yield WaitForLayout()
        return
    if name not in plan.objects[kind]:
        if live and workload.owned(kind, name):
            yield from _prune(workload, root, plan, live)
        return

    group = plan.cliques[name].group if kind is CLIQUE else ""
    owner = workload.owned(GROUP, group) if group else root
    if owner is None:
        yield Blocked()
    else:
        yield from converge(workload, kind, name, owner, partial(wanted, root, plan, name))


def converge(
    workload: Workload, kind: Kind, name: str, owner: Resource, wanted: Callable[[Resource | None], Wanted]
) -> Iterator[Step]:
    live = workload.children[kind].get(name)
    if live is None:
        body = render.manifest(name, wanted(None), owner)
        yield Create(kind, body, owner, note=Note("SuccessfulCreate", f"Created {kind.name} {name}"))
    elif live.deleting:
        yield Blocked(f"waiting for the previous {kind.name} {name} to be deleted")
    elif live.owner is None:
        references = [*live.co_owners, render.owner_reference(owner)]
        note = Note("Adopted", f"Adopted {kind.name} {name}")
        yield Patch(live, {"metadata": {"ownerReferences": references}}, exact=True, adopter=owner, note=note)
    elif live.owner.uid != owner.uid:
        yield Blocked(f"{kind.name} {name} belongs to another {live.owner.kind} named {live.owner.name}")
    elif patch := patch_towards(live, wanted(live)):
        # A count is decided from the live one, so an autoscaler must not have got in between.
        yield Patch(live, patch, exact="replicas" in patch.get("spec", ()))


def _prune(workload: Workload, root: Resource, plan: Plan, live: Resource) -> Iterator[Step]:
    assert live.owner
    is_member = live.owner.kind == GROUP.name
    # A scaled gang is named after its group, whose count decides whether it is wanted.
    group_name = live.owner.name if is_member else live.name.rpartition("-")[0] if live.kind is GANG else ""
    group = workload.owned(GROUP, group_name)
    if group and group.name not in plan.groups:
        if is_member:
            return  # It goes with its group.
        group = None
    if is_member and group and group.replicas != plan.groups[group.name].replicas:
        # The template's new count has not reached the group yet.
        yield Blocked()
        return
    note = Note("SuccessfulDelete", f"Deleted {live.kind.name} {live.name}")
    yield Remove(live, (root, group) if group else (root,), note=note)
