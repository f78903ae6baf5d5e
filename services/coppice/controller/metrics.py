"""Metrics that are computed when Prometheus asks, so that events pay nothing for them."""

import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable, Iterator

from prometheus_client import REGISTRY
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from coppice.controller.decisions.child_status import gang_phase
from coppice.controller.workload import Workload
from coppice.kube.informer import Key

_PHASES = ("Pending", "Starting", "Running")
_PATIENCE_SECONDS = 5

# None unless this replica leads and has filled its caches.
Workloads = Callable[[], dict[Key, Workload] | None]


class _GangCollector(Collector):
    """A standby reports no gangs at all, so that a sum over replicas is right."""

    def __init__(self, workloads: Workloads) -> None:
        self._workloads = workloads
        self._loop = asyncio.get_running_loop()

    def describe(self) -> list[GaugeMetricFamily]:
        return [GaugeMetricFamily("coppice_gangs", "Gangs by phase; from the leader only", labels=["phase"])]

    def collect(self) -> list[GaugeMetricFamily]:
        [gangs] = self.describe()
        # This runs on the scrape's thread, and the caches belong to the event loop.
        counting = asyncio.run_coroutine_threadsafe(self._count(), self._loop)
        try:
            for phase, count in counting.result(_PATIENCE_SECONDS).items():
                gangs.add_metric([phase], count)
        except TimeoutError:
            counting.cancel()
        return [gangs]

    async def _count(self) -> Counter[str]:
        if (workloads := self._workloads()) is None:
            return Counter()
        counts = Counter(dict.fromkeys(_PHASES, 0))
        for workload in workloads.values():
            if workload.active_root:
                counts.update(gang_phase(workload, name) for name in workload.gangs())
        return counts


@contextlib.contextmanager
def reporting_gangs(workloads: Workloads) -> Iterator[None]:
    collector = _GangCollector(workloads)
    REGISTRY.register(collector)
    try:
        yield
    finally:
        REGISTRY.unregister(collector)
