"""The one patch that hands a pod to the scheduler."""

from coppice.api import Json, labels
from coppice.controller.admission.state import Seat
from coppice.controller.records import shared

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"

# By name, so that anyone else's gate stays.
LIFT_GATE: Json = {"spec": {"schedulingGates": [{"name": labels.GATE, "$patch": "delete"}]}}


def seated(seat: Seat) -> Json:
    patch = {"spec": dict(LIFT_GATE["spec"])}
    if seat.node:
        patch["metadata"] = {"annotations": {labels.RESERVED_NODE: seat.node}}
    field, wanted = (
        ("matchFields", {"metadata.name": seat.node}) if seat.exact else ("matchExpressions", seat.domain)
    )
    if wanted:
        added = [{"key": key, "operator": "In", "values": [value]} for key, value in wanted.items()]
        affinity = shared(seat.pod.shape).get("affinity", {}).get("nodeAffinity", {})
        # Terms are alternatives, so each has to be narrowed. An empty one matches nothing, and stays so.
        terms = [
            {**term, field: [*term.get(field, ()), *added]} if term else term
            for term in affinity.get(_REQUIRED, {}).get("nodeSelectorTerms", ())
        ]
        patch["spec"]["affinity"] = {
            "nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": terms or [{field: added}]}}
        }
    return patch
