import contextlib

import pytest

from coppice.api.kinds import PRIORITY_CLASS, TOPOLOGY_BINDING
from coppice.kube import errors
from tests.scheduling.pool import Pool
from tests.scheduling.schedulers import Definitions


@pytest.fixture
async def pool(cluster, user, kube):
    yield Pool(cluster, user)
    with contextlib.suppress(errors.NotFound):
        await kube.delete(TOPOLOGY_BINDING, "", user.namespace)


@pytest.fixture(scope="module")
async def definitions(kube):
    """Installs other schedulers' CRDs, which go when the module ends."""
    installed = Definitions(kube)
    yield installed
    await installed.remove()


@pytest.fixture
async def urgent(kube, namespace):
    """The name of a PriorityClass above the default."""
    await kube.create(PRIORITY_CLASS, "", {"metadata": {"name": namespace}, "value": 1000})
    yield namespace
    await kube.delete(PRIORITY_CLASS, "", namespace)
