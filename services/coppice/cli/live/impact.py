"""What applying a manifest would do to a set's pods. It mirrors the controller's rules."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from coppice.api import Json, labels
from coppice.api.hashes import template_hash
from coppice.cli.live.inventory import Clique, LiveSet
from coppice.cli.live.pods import Pod
from coppice.controller.records import Resource
from coppice.planner.findings import Findings
from coppice.planner.layout import lay_out
from coppice.planner.validation import examine
from coppice_client.v1.planner_pb2 import LayoutResponse, SetLayout


@dataclass
class Change:
    """To the pods of one clique template."""

    keep: int = 0
    create: int = 0
    restart: list[str] = field(default_factory=list)
    remove: list[str] = field(default_factory=list)
    # Left on the old template by OnDelete.
    outdated: list[str] = field(default_factory=list)
    # The fields that changed, or else why pods restart all the same.
    because: list[str] = field(default_factory=list)


def lay_out_over(manifest: Json, live: LiveSet) -> LayoutResponse:
    """With the counts that the set would have: a live count stands unless its template's count changes."""
    response = lay_out(manifest, {}, {})
    layout = response.layout
    stated = {group.name: group.replicas for group in layout.groups}
    if groups := _standing_counts(stated, live.groups):
        response = lay_out(manifest, groups, {})
    stated = {clique.name: clique.replicas for gang in response.layout.gangs for clique in gang.cliques}
    cliques = _standing_counts(stated, {name: clique.resource for name, clique in live.cliques.items()})
    return lay_out(manifest, groups, cliques) if cliques else response


def _standing_counts(stated: Mapping[str, int], live: Mapping[str, Resource]) -> dict[str, int]:
    return {
        name: each.replicas
        for name, each in live.items()
        if stated.get(name, each.replicas) != each.replicas
        and each.annotations.get(labels.TEMPLATE_REPLICAS) in (None, str(stated[name]))
    }


def impact(layout: SetLayout, live: LiveSet, edits: Mapping[str, list[str]]) -> dict[str, Change]:
    """By clique template. `edits` is the result of `edited_fields`."""
    changes = {template.name: Change() for template in layout.clique_templates}
    # A group replica restarts as a whole, and in a standalone clique each pod by itself.
    units: dict[object, list[tuple[str, Pod, bool]]] = defaultdict(list)
    unplanned = dict(live.cliques)
    for planned in (clique for gang in layout.gangs for clique in gang.cliques):
        template, clique = layout.clique_templates[planned.template], unplanned.pop(planned.name, None)
        change, staying = changes[template.name], 0
        pods = clique.live if clique else []
        surplus = _surplus(pods, planned.replicas)
        for pod in pods:
            assert clique
            if pod.uid in surplus:
                change.remove.append(pod.name)
                continue
            staying += 1
            stale = not _is_current(pod, clique, template.template_hash, template.name in edits)
            unit = (planned.group, planned.group_replica) if planned.group else pod.uid
            units[unit].append((template.name, pod, stale))
        change.create += max(planned.replicas - staying, 0)

    for clique in unplanned.values():
        change = changes.setdefault(_template_of(clique, live.name), Change())
        change.remove += (pod.name for pod in clique.live)
    for members in units.values():
        _judge(members, changes, edits, layout.update_on_delete)
    return changes


def _surplus(pods: list[Pod], replicas: int) -> set[str]:
    """By UID. Grove's scale-in leaves gaps, and its pods above the count stand in for those."""
    above = sorted((pod for pod in pods if pod.rank >= replicas), key=lambda pod: pod.rank)
    gaps = max(replicas - (len(pods) - len(above)), 0)
    stand_ins = [pod.uid for pod in above if pod.generated][:gaps]
    return {pod.uid for pod in above}.difference(stand_ins)


def _judge(
    members: list[tuple[str, Pod, bool]],
    changes: dict[str, Change],
    edits: Mapping[str, list[str]],
    on_delete: bool,
) -> None:
    culprit = next((template for template, _, stale in members if stale), None)
    for template, pod, stale in members:
        change = changes[template]
        if not (stale if on_delete else culprit):
            change.keep += 1
            continue
        (change.outdated if on_delete else change.restart).append(pod.name)
        if stale:
            change.because = edits.get(template) or ["an earlier edit"]
        elif not change.because:
            change.because = [f"in a group with {culprit}"]


def _is_current(pod: Pod, clique: Clique, wanted: str, edited: bool) -> bool:
    if labels.TEMPLATE_REPLICAS not in clique.resource.annotations and not edited:
        # Still Grove's, with Grove's hash. Taking it over restarts nothing.
        wanted = clique.resource.labels.get(labels.TEMPLATE_HASH, "")
    return clique.same_hash(pod.template_hash, wanted)


def _template_of(clique: Clique, set_name: str) -> str:
    return clique.name.removeprefix(f"{clique.group or set_name}-").partition("-")[2]


def edited_fields(old: Json, new: Json) -> dict[str, list[str]]:
    """By clique template, the fields whose change restarts pods. A mere respelling is left out."""
    before, after = _hashed_parts(old), _hashed_parts(new)
    return {
        name: list(_differences(before[name], parts, "", _hash)) or ["podSpec"]
        for name, parts in after.items()
        if name in before and _hash(before[name]) != _hash(parts)
    }


def _hashed_parts(manifest: Json) -> dict[str, Json]:
    cliques = examine(manifest, {}, {}, Findings()).workload.cliques
    return {
        each.name: {"labels": each.labels, "annotations": each.annotations, "podSpec": each.pod_spec}
        for each in cliques
    }


def _hash(parts: Json) -> str:
    return template_hash(parts["labels"], parts["annotations"], parts["podSpec"])


def _differences(old: Any, new: Any, path: str, hash_with: Callable[[Any], str]) -> Iterator[str]:
    """`hash_with` gives the old template's hash with something else in the place of `old`; None is absent."""
    if old == new or hash_with(old) == hash_with(new):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:

            def with_field(value: Any, key: str = key) -> str:
                return hash_with(
                    {name: each for name, each in {**old, key: value}.items() if each is not None}
                )

            yield from _differences(old.get(key), new.get(key), f"{path}.{key}".lstrip("."), with_field)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):

            def with_item(value: Any, index: int = index) -> str:
                return hash_with([*old[:index], value, *old[index + 1 :]])

            yield from _differences(*pair, f"{path}[{index}]", with_item)
    else:
        yield path
