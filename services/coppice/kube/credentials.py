"""Where the API server is and who we are, found as kubectl finds them."""

import functools
import os
import ssl
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, incluster_config, kube_config

from coppice.kube.errors import CredentialsError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    server: str
    namespace: str
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None
    # Called for every request, which is how a rotated token is picked up.
    authorization: Callable[[], str | None]


def load_credentials(kubeconfig: str | None = None, context: str | None = None) -> Credentials:
    """Reads `kubeconfig`, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    configuration = Configuration()
    path = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        if not path and "KUBERNETES_SERVICE_HOST" in os.environ:
            incluster_config.load_incluster_config(configuration)
            namespace = _POD_NAMESPACE.read_text().strip()
        else:
            path = path or "~/.kube/config"
            namespace = _load_kubeconfig(path, context, configuration)
        tls = _tls_context(configuration)
    except (ConfigException, OSError, yaml.YAMLError, ValueError, TypeError, AttributeError) as error:
        raise CredentialsError(f"cannot load credentials from {path or 'the pod'}: {error}") from error

    # Asking costs a fifth of a whole request's CPU, so the answer is kept until the second changes.
    @functools.lru_cache(maxsize=1)
    def header_at(_second: int) -> str | None:
        return configuration.auth_settings().get("BearerToken", {}).get("value")  # type: ignore[no-any-return]

    def authorization() -> str | None:
        return header_at(int(time.monotonic()))

    server = configuration.host.rstrip("/")
    return Credentials(
        server, namespace, tls, configuration.tls_server_name, configuration.proxy, authorization
    )


def _load_kubeconfig(path: str, context: str | None, configuration: Configuration) -> str:
    """Fills `configuration` and returns the context's namespace."""
    merged = kube_config.KubeConfigMerger(path).config
    if merged is None:
        raise ConfigException("no such file")
    loader = kube_config.KubeConfigLoader(merged, active_context=context, config_base_path=None)
    loader.load_and_set(configuration)
    return str(loader.current_context["context"].get("namespace") or "default")


def _tls_context(configuration: Configuration) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Python 3.13 turns on checks that many clusters' CAs fail and that kubectl does not make.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not configuration.verify_ssl:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    if configuration.cert_file:
        context.load_cert_chain(configuration.cert_file, configuration.key_file)
    return context
