"""The sandbox's fault-injecting proxy, before a test's cluster."""

from coppice.sandbox import proxy
from coppice.sandbox.proxy import matching

__all__ = ["Proxy", "matching"]


class Proxy(proxy.Proxy):
    def __init__(self, cluster, kubeconfig):
        super().__init__(cluster.sandbox.control_plane, kubeconfig)
