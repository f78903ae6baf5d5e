"""Which proxy leads to the API server. Nothing is contacted."""

import json
import os

import pytest

from coppice.kube.credentials import load_credentials

PROXY = "http://proxy.example:3128"
REMOTE = {"server": "https://api.cluster.example"}


@pytest.mark.parametrize(
    ("cluster", "variables", "expected"),
    [
        pytest.param(REMOTE, {}, None, id="none"),
        pytest.param(REMOTE, {"HTTPS_PROXY": PROXY}, PROXY, id="environment"),
        pytest.param(REMOTE, {"https_proxy": "proxy.example:3128"}, PROXY, id="no-scheme"),
        pytest.param(REMOTE, {"HTTP_PROXY": PROXY, "ALL_PROXY": PROXY}, None, id="other-schemes"),
        pytest.param(REMOTE, {"HTTPS_PROXY": PROXY, "NO_PROXY": "a, .cluster.example"}, None, id="domain"),
        pytest.param(
            {"server": "https://192.0.2.1:443"},
            {"HTTPS_PROXY": PROXY, "no_proxy": "192.0.2.0/24"},
            None,
            id="network",
        ),
        pytest.param({"server": "https://127.0.0.1:6443"}, {"HTTPS_PROXY": PROXY}, None, id="loopback"),
        pytest.param({"server": "https://[::1]:6443"}, {"HTTPS_PROXY": PROXY}, None, id="loopback-6"),
        pytest.param({"server": "https://localhost:6443"}, {"HTTPS_PROXY": PROXY}, None, id="localhost"),
        pytest.param(REMOTE | {"proxy-url": PROXY}, {"NO_PROXY": "*"}, PROXY, id="kubeconfig-wins"),
    ],
)
def test_the_proxy_is_chosen_as_kubectl_chooses_it(tmp_path, monkeypatch, cluster, variables, expected):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    kubeconfig = {
        "clusters": [{"name": "c", "cluster": cluster}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    assert load_credentials(str(tmp_path / "kubeconfig")).proxy == expected
