"""The smallest merge patch that turns a live object into the wanted one."""

from collections.abc import Mapping
from typing import Any

from coppice.api import Json
from coppice.api.kinds import HPA, SERVICE
from coppice.controller.records import Resource
from coppice.controller.render.children import Wanted

# Load balancers, meshes and monitors tag these kinds, and removing their marks would start a fight.
_SHARED_METADATA = (SERVICE, HPA)


def patch_towards(live: Resource, wanted: Wanted) -> Json:
    """Empty when they agree. Spec fields that `wanted` does not mention are left alone."""
    tags, notes = wanted.labels, wanted.annotations
    if live.kind in _SHARED_METADATA:
        tags, notes = live.labels | tags, live.annotations | notes
    patch = {
        "metadata": difference(
            {"labels": live.labels, "annotations": live.annotations}, {"labels": tags, "annotations": notes}
        ),
        "spec": difference({key: live.spec[key] for key in wanted.spec if key in live.spec}, wanted.spec),
    }
    return {key: value for key, value in patch.items() if value}


def difference(old: Mapping[str, Any], new: Mapping[str, Any]) -> Json:
    """An RFC 7386 patch. A None in `new` counts as absent."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for key, value in new.items():
        before = old.get(key)
        if before == value:
            continue
        if not (isinstance(before, dict) and isinstance(value, dict)):
            patch[key] = value
        elif inner := difference(before, value):
            patch[key] = inner
    return patch
