import pytest

from coppice.kube.client import Client
from coppice.kube.credentials import load_credentials


@pytest.fixture
async def proxied(proxy):
    """A client whose requests pass through the proxy."""
    async with Client(load_credentials(str(proxy.kubeconfig)), agent="proxied") as client:
        yield client
