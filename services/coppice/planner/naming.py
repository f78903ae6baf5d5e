"""Checks that the names a set generates fit their limits and stay distinct, however far it is scaled."""

import re
from collections import defaultdict
from collections.abc import Iterator

from coppice.api import limits
from coppice.planner.findings import Findings, quote
from coppice.planner.model import Clique, Level, Workload

# Stands for any index in the pattern of a name.
_INDEX = "#"
_NUMBER = re.compile("0|[1-9][0-9]*")
_LONGEST_CLAIM_NAME = 63

# The kind of object, the pattern of its names, and the field that gives rise to it.
_Generated = tuple[str, str, str]


def check_names(workload: Workload, findings: Findings) -> None:
    _lengths(workload, findings)
    # Patterns can collide only if they agree everywhere but in their numbers.
    alike: dict[tuple[str, ...], list[tuple[list[str], str]]] = defaultdict(list)
    for kind, pattern, field in _generated(workload):
        parts = pattern.split("-")
        rivals = alike[kind, *(_INDEX if _NUMBER.fullmatch(part) else part for part in parts)]
        for other_parts, other_field in rivals:
            if name := _common_name(parts, other_parts):
                findings.add(field, f"collides with {other_field}: both can name the {kind} {quote(name)}")
                break
        rivals.append((parts, field))


def check_claim_names(workload: Workload, highest: dict[Level, int], findings: Findings) -> None:
    """A pod refers to a shared claim by the claim's name, in a field that takes a DNS label.

    `highest` holds each level's highest replica count.
    """
    for level in workload.levels:
        for path, entry in level.sharing:
            indexed = [workload.template, *_lineage(workload, level)]
            name = _claim_pattern(workload, level, entry)
            for owner in indexed:
                name = name.replace(_INDEX, str(max(0, highest[owner] - 1)), 1)
            if len(name) > _LONGEST_CLAIM_NAME:
                message = f"gives the claim name {quote(name)}; the limit is {_LONGEST_CLAIM_NAME} characters"
                findings.add(f"{path}.name", message, over_limit=True)


def _lengths(workload: Workload, findings: Findings) -> None:
    for clique in workload.cliques:
        parts = [workload.name, *(level.name for level in _lineage(workload, clique))]
        if (length := sum(map(len, parts))) > limits.MAX_COMBINED_NAME_LENGTH:
            message = (
                f"the names {', '.join(map(quote, parts))} total {length} characters;"
                f" the limit is {limits.MAX_COMBINED_NAME_LENGTH}, so that hostnames fit"
            )
            findings.add(f"{clique.path}.name", message, over_limit=True)


def _lineage(workload: Workload, level: Level) -> list[Level]:
    """The levels whose names follow the set's in the name of an object of `level`."""
    if isinstance(level, Clique) and level in workload.group_of:
        return [workload.group_of[level], level]
    return [] if level is workload.template else [level]


def _pattern(workload: Workload, level: Level) -> str:
    return f"-{_INDEX}-".join([workload.name, *(owner.name for owner in _lineage(workload, level))])


def _claim_pattern(workload: Workload, level: Level, entry: dict[str, str]) -> str:
    scope = _INDEX if entry.get("scope") == "PerReplica" else "all"
    return f"{_pattern(workload, level)}-{scope}-{entry.get('name', '')}"


def _generated(workload: Workload) -> Iterator[_Generated]:
    """Groups, gangs, Services, pods and hostnames are distinct whenever templates and cliques are."""
    # A repeated name is reported as such.
    distinct_groups = {group.name: group for group in workload.groups}.values()
    for clique in workload.clique_named.values():
        yield "PodClique", _pattern(workload, clique), f"{clique.path}.name"
    for scalable in (*workload.clique_named.values(), *distinct_groups):
        if scalable.autoscaling is not None:
            yield "HorizontalPodAutoscaler", _pattern(workload, scalable), f"{scalable.path}.name"
    for level in (workload.template, *distinct_groups, *workload.clique_named.values()):
        for path, entry in {entry.get("name"): (path, entry) for path, entry in level.sharing}.values():
            yield "ResourceClaim", _claim_pattern(workload, level, entry), f"{path}.name"


def _common_name(parts: list[str], others: list[str]) -> str:
    """A name that both patterns produce, or nothing."""
    common = []
    for part, other in zip(parts, others, strict=True):
        if part != other and _INDEX not in (part, other):
            return ""
        common.append(other if part == _INDEX else part)
    return "-".join(common).replace(_INDEX, "0")
