"""Whether a set's gangs go through admission, and what happens to one that does not fit."""

from coppice.api import labels, names
from coppice.controller.conditions import Verdict
from coppice.controller.workload import Workload


def is_admitted_here(workload: Workload) -> bool:
    return workload.traits.scheduler == names.DEFAULT_SCHEDULER and not _turned_off_by(workload)


def releases_what_does_not_fit(workload: Workload) -> bool:
    setting = workload.surroundings.config.when_nothing_fits
    return setting == "release" or (setting == "auto" and bool(workload.surroundings.node_autoscaler))


def admission_verdict(workload: Workload) -> Verdict | None:
    """The set's GangAdmission condition. Other schedulers do their own admission."""
    if workload.traits.scheduler != names.DEFAULT_SCHEDULER:
        return None
    if cause := _turned_off_by(workload):
        return Verdict(False, "Off", f"Pods are scheduled one by one and packing is ignored, as {cause}")
    setting, autoscaler = (
        workload.surroundings.config.when_nothing_fits,
        workload.surroundings.node_autoscaler,
    )
    cause = f"whenNothingFits is {setting}"
    if setting == "auto":
        cause = f"{autoscaler or 'no node autoscaler'} was detected"
    if releases_what_does_not_fit(workload):
        return Verdict(True, "ReleasesUnpinned", f"A gang that does not fit is released unpinned, as {cause}")
    return Verdict(True, "Waits", f"A gang that does not fit waits for room, as {cause}")


def _turned_off_by(workload: Workload) -> str:
    if not workload.surroundings.config.gang_scheduling:
        return "gangScheduling is false"
    if workload.root and workload.root.annotations.get(labels.GANG_SCHEDULING, "").lower() == "false":
        return f"the annotation {labels.GANG_SCHEDULING} is false"
    return ""
