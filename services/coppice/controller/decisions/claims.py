"""Creates and prunes the shared ResourceClaims of one owner: the set, a group or a clique."""

from collections.abc import Iterator
from functools import partial

from coppice.api import Json
from coppice.api.kinds import CLAIM_TEMPLATE, CLIQUE, GROUP, RESOURCE_CLAIM
from coppice.controller.actions import Blocked, Note, Remove, Step, WaitForLayout, WaitUntil
from coppice.controller.backends import BACKENDS
from coppice.controller.decisions.children import converge
from coppice.controller.plan import Plan
from coppice.controller.records import Resource
from coppice.controller.render.children import Wanted
from coppice.controller.render.claims import OWNER_LABELS, Claim, claims_of, index_label, level_of
from coppice.controller.tasks import qualified
from coppice.controller.workload import Workload

OF_SET = "set"


def task_of(claim: Resource) -> str:
    """By label, since an orphan has no owner."""
    named = (qualified(kind, claim.labels[key]) for kind, key in OWNER_LABELS.items() if key in claim.labels)
    return next(named, OF_SET)


def sync_claims(workload: Workload, task: str, now: float) -> Iterator[Step]:
    kind, _, name = task.partition("/")
    root, plan = workload.root, workload.current_plan
    owner = workload.owned(CLIQUE if kind == CLIQUE.name else GROUP, name) if name else root
    if not (root and owner and level_of(workload.traits, owner).shares):
        return
    if plan is None:
        yield WaitForLayout()
        return
    if RESOURCE_CLAIM not in workload.surroundings.served:
        yield Blocked(f"resourceSharing needs {RESOURCE_CLAIM.api_version}, which the cluster does not serve")
        return
    if (replicas := _planned_replicas(plan, owner)) is None:
        return  # Its claims go with it.
    if replicas != owner.replicas:
        yield WaitUntil(now + workload.pace)
        return

    backend = BACKENDS.get(workload.traits.scheduler)
    marks = backend.claim_labels(root) if backend else {}
    wanted = claims_of(workload.traits, owner, replicas)
    missing = set()
    for name, claim in wanted.items():
        spec = _template_spec(workload, claim)
        if spec is None and name not in workload.children[RESOURCE_CLAIM]:
            where = claim.share.namespace or workload.namespace
            missing.add(f"there is no ResourceClaimTemplate {claim.share.name} in the namespace {where}")
        else:
            yield from converge(
                workload, RESOURCE_CLAIM, name, owner, partial(_wanted, claim, marks, spec or {})
            )
    if missing:
        yield Blocked("; ".join(sorted(missing)))
    yield from _prune(workload, root, owner, workload.claims.get(task, set()) - wanted.keys(), now)


def _prune(
    workload: Workload, root: Resource, owner: Resource, unwanted: set[str], now: float
) -> Iterator[Step]:
    for name in unwanted:
        live = workload.owned(RESOURCE_CLAIM, name)
        if not (live and (index := live.index(index_label(owner))) >= owner.replicas):
            continue
        if _has_pods(workload, owner, index):
            # A scale-in can still be reversed, and the deletion of a claim cannot.
            yield WaitUntil(now + 1)
        else:
            yield Remove(live, (root, owner), note=Note("SuccessfulDelete", f"Deleted ResourceClaim {name}"))


def _planned_replicas(plan: Plan, owner: Resource) -> int | None:
    if owner.kind not in OWNER_LABELS:
        return plan.layout.replicas
    planned = plan.cliques.get(owner.name) if owner.kind is CLIQUE else plan.groups.get(owner.name)
    return planned.replicas if planned else None


def _template_spec(workload: Workload, claim: Claim) -> Json | None:
    share = claim.share
    if not share.namespace and share.name in workload.traits.claim_specs:
        return workload.traits.claim_specs[share.name]
    template = workload.surroundings.find(CLAIM_TEMPLATE, share.name, share.namespace or workload.namespace)
    return template.spec.get("spec") if template else None


def _wanted(claim: Claim, marks: dict[str, str], spec: Json, live: Resource | None) -> Wanted:
    """A claim's spec cannot change."""
    if live:
        return Wanted(marks | live.labels | claim.labels, live.annotations, {})
    return Wanted(marks | claim.labels, {}, spec)


def _has_pods(workload: Workload, owner: Resource, index: int) -> bool:
    if owner.kind is CLIQUE:
        return any(pod.live and pod.index == index for pod in workload.cliques[owner.name].pods.values())
    members = workload.index.unit(owner.name, index) if owner.kind is GROUP else workload.index.replica(index)
    return bool(members.cliques)
