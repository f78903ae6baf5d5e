"""Where the API server is and who we are, found as kubectl finds them."""

import os
import ssl
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import getproxies_environment

import yaml
from kubernetes.client import Configuration
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config import ConfigException, incluster_config, kube_config
from yarl import URL

from coppice.kube.authorization import Authorization
from coppice.kube.errors import CredentialsError

_POD_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


@dataclass(frozen=True)
class Credentials:
    server: str
    namespace: str
    tls: ssl.SSLContext
    tls_server_name: str | None
    proxy: str | None
    authorization: Authorization


def load_credentials(kubeconfig: str | None = None, context: str | None = None) -> Credentials:
    """Reads `kubeconfig`, else $KUBECONFIG, else the pod's service account, else ~/.kube/config."""
    path = kubeconfig or os.environ.get("KUBECONFIG")
    if not path and "KUBERNETES_SERVICE_HOST" not in os.environ:
        path = "~/.kube/config"
    try:
        configuration, context, namespace = _load(path, context)
        _check(configuration)
        tls = _tls_context(configuration)
        proxy = configuration.proxy or _proxy_from_environment(configuration.host)
    except (ConfigException, OSError, yaml.YAMLError, ValueError, TypeError, AttributeError) as error:
        raise CredentialsError(f"cannot load credentials from {path or 'the pod'}: {error}") from error

    def refresh() -> str | None:
        return configuration.auth_settings().get("BearerToken", {}).get("value")  # type: ignore[no-any-return]

    def reload() -> str | None:
        nonlocal configuration
        # The file may have been pointed at another cluster, whose token must not be sent to this one.
        if (loaded := _load(path, context)[0]).host == configuration.host:
            configuration = loaded
        return _header(configuration)

    authorization = Authorization(_header(configuration), refresh, reload)
    server = configuration.host.rstrip("/")
    return Credentials(server, namespace, tls, configuration.tls_server_name, proxy, authorization)


def _proxy_from_environment(server: str) -> str | None:
    """As in Go: loopback is never proxied, and a proxy needs no scheme."""
    settings = getproxies_environment()
    proxy = settings.get(urlsplit(server).scheme)
    if not proxy or should_bypass_proxies(server, f"localhost,127.0.0.0/8,::1,{settings.get('no', '')}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _load(path: str | None, context: str | None) -> tuple[Configuration, str | None, str]:
    """From the pod if there is no path. Also returns the context's name and namespace."""
    # Left unset, the proxy would be the environment's, whatever NO_PROXY says.
    configuration = Configuration(proxy="")
    if not path:
        incluster_config.load_incluster_config(configuration)
        return configuration, None, _POD_NAMESPACE.read_text().strip()
    merged = kube_config.KubeConfigMerger(path).config
    if merged is None:
        raise ConfigException("no such file")
    if context and context not in (known := [each["name"] for each in merged.safe_get("contexts") or ()]):
        raise ConfigException(
            f'it has no context "{context}"; its contexts are: {", ".join(known) or "none"}'
        )
    loader = kube_config.KubeConfigLoader(merged, active_context=context, config_base_path=None)
    loader.load_and_set(configuration)
    chosen = loader.current_context
    return configuration, chosen["name"], str(chosen["context"].get("namespace") or "default")


def _check(configuration: Configuration) -> None:
    """Raises ValueError for what would otherwise fail obscurely at the first request."""
    server = URL(configuration.host)
    if server.scheme not in ("http", "https") or not server.host:
        raise ValueError(f'the server "{configuration.host}" is not an https:// URL')
    if not (_header(configuration) or "").strip().isprintable():
        raise ValueError("the token has a line break or a control character in it")


def _header(configuration: Configuration) -> str | None:
    return configuration.api_key.get("BearerToken")  # type: ignore[no-any-return]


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
