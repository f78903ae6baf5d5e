"""A layout for people and scripts to read: names instead of positions, with totals."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal
from fractions import Fraction
from itertools import groupby

from coppice.api import Json
from coppice.api.footprint import UNIT, pod_requests
from coppice.api.quantities import format_binary, format_decimal
from coppice_client.v1.planner_pb2 import Gang, SetLayout

# A tree that would be longer is folded.
_LONGEST_TREE = 40

_Branch = tuple[str, list[str]]


def summarize(layout: SetLayout) -> Json:
    """What `coppice plan -o json` says of a valid set."""
    requests = [pod_requests(json.loads(template.pod_spec)) for template in layout.clique_templates]
    known: dict[tuple[tuple[int, int], ...], Json] = {}

    def totals(gangs: Iterable[Gang]) -> Json:
        pods: Counter[int] = Counter()
        for gang in gangs:
            for clique in gang.cliques:
                pods[clique.template] += clique.replicas
        shape = tuple(pods.items())
        if shape not in known:
            known[shape] = {"pods": pods.total(), "requests": _total_requests(pods, requests)}
        return {**known[shape], "requests": dict(known[shape]["requests"])}

    return {
        "replicas": layout.replicas,
        **totals(layout.gangs),
        "generationHash": layout.generation_hash,
        "groups": [{"name": group.name, "replicas": group.replicas} for group in layout.groups],
        "gangs": [{"name": gang.name, **totals([gang]), **_contents(layout, gang)} for gang in layout.gangs],
    }


def _total_requests(pods: Counter[int], requests: list[dict[str, int]]) -> dict[str, str]:
    total: Counter[str] = Counter()
    for template, count in (+pods).items():
        for resource, amount in requests[template].items():
            total[resource] += count * amount
    return {resource: _spell(resource, Fraction(total[resource], UNIT)) for resource in sorted(total)}


def _spell(resource: str, amount: Fraction) -> str:
    if amount.denominator != 1:
        return format_decimal(amount) if amount < 1 else str(Decimal(amount.numerator) / amount.denominator)
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return min(format_binary(int(amount)), format_decimal(amount), key=len)
    return str(amount)


def _contents(layout: SetLayout, gang: Gang) -> Json:
    cliques, parents = [], {}
    for clique in gang.cliques:
        template = layout.clique_templates[clique.template]
        cliques.append(
            {
                "name": clique.name,
                "template": template.name,
                "group": clique.group or None,
                "replicas": clique.replicas,
                "minAvailable": template.min_available,
                "templateHash": template.template_hash,
            }
        )
        if clique.HasField("parents") and template.name not in parents:
            parents[template.name] = list(layout.parents[clique.parents].cliques)
    return {
        "setReplica": gang.set_replica,
        "baseGang": gang.base_gang or None,
        "cliques": cliques,
        "startsAfter": parents,
    }


def draw_tree(title: str, summary: Json) -> Iterator[str]:
    """The lines of a tree of gangs and cliques. Folding takes every replica of a template to be alike."""
    gangs = summary["gangs"]
    size = f"{_count(summary['replicas'], 'replica')}, {_count(len(gangs), 'gang')}"
    yield f"{title}: {size}, {_totals(summary)}"
    if sum(1 + len(gang["cliques"]) for gang in gangs) <= _LONGEST_TREE:
        branches = [_branch([gang], [[clique] for clique in gang["cliques"]]) for gang in gangs]
    else:
        branches = list(_folded([gang for gang in gangs if gang["setReplica"] == 0]))
        if summary["replicas"] > 1:
            branches.append((f"and {_count(summary['replicas'] - 1, 'more replica')} of the set, alike", []))
    for position, (heading, leaves) in enumerate(branches, 1):
        fork, stem = ("└── ", "    ") if position == len(branches) else ("├── ", "│   ")
        yield fork + heading
        for number, leaf in enumerate(leaves, 1):
            yield stem + ("└── " if number == len(leaves) else "├── ") + leaf


def _folded(gangs: list[Json]) -> Iterator[_Branch]:
    for _, run in groupby(gangs, lambda gang: gang["baseGang"] and gang["cliques"][0]["group"]):
        alike = list(run)
        by_template = defaultdict(list)
        for gang in alike:
            for clique in gang["cliques"]:
                by_template[clique["template"]].append(clique)
        yield _branch(alike, list(by_template.values()))


def _branch(gangs: list[Json], clique_runs: list[list[Json]]) -> _Branch:
    gang = gangs[0]
    role = "scaled gang" if gang["baseGang"] else "base gang"
    heading = f"{role} {_span(gangs)}: {_each(gangs)}{_totals(gang)}"
    leaves = []
    for run in clique_runs:
        clique = run[0]
        pods = f"{_count(clique['replicas'], 'pod')}, minimum {clique['minAvailable']}"
        leaf = f"{_span(run)}: {_each(run)}{pods if clique['replicas'] else 'idle'}"
        if parents := gang["startsAfter"].get(clique["template"]):
            leaf += f", after {_parents(gang, parents)}"
        leaves.append(leaf)
    return heading, leaves


def _parents(gang: Json, parents: list[str]) -> str:
    """By template, since a clique waits for all of a template's PodCliques in its gang."""
    listed = set(parents)
    return ", ".join(
        dict.fromkeys(clique["template"] for clique in gang["cliques"] if clique["name"] in listed)
    )


def _span(objects: list[Json]) -> str:
    """Names that differ in one index, as "a-[0..9]-b"."""
    first, last = (objects[position]["name"].split("-") for position in (0, -1))
    return "-".join(low if low == high else f"[{low}..{high}]" for low, high in zip(first, last, strict=True))


def _each(objects: list[Json]) -> str:
    return "each " if len(objects) > 1 else ""


def _totals(owner: Json) -> str:
    requests = (f"{resource} {amount}" for resource, amount in owner["requests"].items())
    return ", ".join([_count(owner["pods"], "pod"), *requests])


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
