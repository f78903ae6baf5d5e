"""What a pod asks of its node, as the scheduler reckons it."""

from collections import defaultdict
from fractions import Fraction

from coppice.api import Json
from coppice.api.quantities import parse_quantity


def pod_requests(pod_spec: Json) -> dict[str, Fraction]:
    """Counts init containers, sidecars, pod-level resources and overhead. A limit stands in for a request."""
    running: dict[str, Fraction] = defaultdict(Fraction)
    peak: dict[str, Fraction] = defaultdict(Fraction)
    for container in pod_spec.get("initContainers", ()):
        for resource, amount in _requests(container).items():
            peak[resource] = max(peak[resource], running[resource] + amount)
            if container.get("restartPolicy") == "Always":
                running[resource] += amount
    for container in pod_spec.get("containers", ()):
        for resource, amount in _requests(container).items():
            running[resource] += amount
    total = {resource: max(amount, peak[resource]) for resource, amount in running.items()}

    own = pod_spec.get("resources", {})
    total = _amounts(own.get("limits", {})) | total | _amounts(own.get("requests", {}))
    for resource, amount in _amounts(pod_spec.get("overhead", {})).items():
        total[resource] = total.get(resource, 0) + amount
    return {resource: amount for resource, amount in total.items() if amount}


def _requests(container: Json) -> dict[str, Fraction]:
    resources = container.get("resources", {})
    return _amounts(resources.get("limits", {}) | resources.get("requests", {}))


def _amounts(quantities: Json) -> dict[str, Fraction]:
    return {resource: parse_quantity(value) for resource, value in quantities.items()}
