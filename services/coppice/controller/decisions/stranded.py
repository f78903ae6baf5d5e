"""Takes back pods whose pin has gone stale, since a pin cannot be changed.

A gang in its first admission is withdrawn whole, so that it holds no room that it cannot use.
Once it has been bound, only the stranded pods themselves go.
"""

from collections import Counter
from collections.abc import Iterator

from coppice.api.kinds import GANG
from coppice.controller.actions import Note, Remove, Step, WaitForLayout, WaitUntil
from coppice.controller.admission.policy import is_admitted_here
from coppice.controller.counts import Restart, Sum
from coppice.controller.decisions.quorum import has_been_bound
from coppice.controller.decisions.recovery import has_run
from coppice.controller.decisions.restarts import restart
from coppice.controller.records import Pod
from coppice.controller.workload import Workload

_LONGEST_DEADLINE = 600
# The victims of a preemption may take their whole grace period.
_PREEMPTION_SECONDS = 300


def take_back(workload: Workload, gang: str, now: float) -> Iterator[Step]:
    members, ticket, root = workload.index.gang(gang), workload.ticket(gang), workload.root
    half_admitted = ticket.obstacle is not None and members.tally.created > members.tally.gated > 0
    if not (root and (members.tally.unschedulable or (half_admitted and not has_been_bound(workload, gang)))):
        return
    deadline = workload.surroundings.config.bind_deadline
    due = ticket.progress_at + max(
        min(deadline * 2 ** min(ticket.strandings, 20), _LONGEST_DEADLINE), deadline
    )
    if now < due:
        yield WaitUntil(due)
        return

    pods = [pod for clique in members.cliques.values() for pod in clique.holders.values()]
    stranded = [pod for pod in pods if pod.unschedulable and pod.reserved]
    if now < due + _PREEMPTION_SECONDS and any(pod.nominated for pod in stranded):
        yield WaitUntil(due + _PREEMPTION_SECONDS)
        stranded = [pod for pod in stranded if not pod.nominated]
    no_room = half_admitted and ticket.obstacle is not None and ticket.obstacle.reason == "NoRoom"
    unseated = [pod for pod in pods if pod.gated and pod.uid not in ticket.seats]
    short = _short_without(members, stranded + unseated)
    stuck = [pod for pod in stranded + (unseated if no_room else []) if pod.clique in short]
    if stuck and _is_in_first_admission(workload, gang, pods):
        yield from _withdraw(workload, gang, stuck, now)
        return
    for pod in stranded:
        note = Note("PodStranded", f"Deleted Pod {pod.name} to place it again: {pod.unschedulable}", True)
        # Spared if it has been bound since.
        yield Remove(pod, (root,), exact=True, note=note)


def _short_without(members: Sum, pods: list[Pod]) -> set[str]:
    """The cliques whose other pods are too few for their minimum, even when the scheduler gets to them."""
    return {
        name
        for name, count in Counter(pod.clique for pod in pods).items()
        if (clique := members.cliques[name]).resource
        and len(clique.holders) - count < clique.resource.minimum
    }


def _is_in_first_admission(workload: Workload, gang: str, pods: list[Pod]) -> bool:
    """A pod that runs without having been admitted here has a past that we do not know."""
    cliques = workload.index.gang(gang).cliques.values()
    return (
        is_admitted_here(workload)
        and workload.owned(GANG, gang) is not None
        and not has_been_bound(workload, gang)
        # The cliques remember it too, should the PodGang have been deleted.
        and not all(
            has_run(each, each.resource.status) for each in cliques if each.resource and each.resource.minimum
        )
        and all(pod.gated or pod.reserved for pod in pods)
    )


def _withdraw(workload: Workload, gang: str, stuck: list[Pod], now: float) -> Iterator[Step]:
    root, plan = workload.root, workload.current_plan
    if not (root and plan):
        yield WaitForLayout()
        return
    witness = min(stuck, key=lambda pod: pod.name)
    cause = witness.unschedulable or "there is no room for it"
    note = Note("GangWithdrawn", f"Withdrew {gang} to place it again. {witness.name}: {cause}", warning=True)
    order = Restart(cause=f"withdrawn for pod {witness.uid}", at=now)
    cliques = workload.index.gang(gang).cliques.values()
    if action := restart(root, plan, cliques, {witness.clique}, order, note, witness):
        yield action
