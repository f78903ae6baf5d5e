import asyncio
import contextlib
import json

import pytest

from coppice.api.kinds import Kind
from coppice.kube import errors
from coppice.kube.client import Client
from coppice.kube.credentials import load_credentials
from tests.support.proxy import matching
from tests.support.waiting import eventually

MAP = Kind("v1", "ConfigMap", "configmaps")
MINE = matching(agent="proxied")


def config_map(name, **data):
    return {"metadata": {"name": name, "labels": {"mine": "yes"}}, "data": data}


async def test_the_servers_refusals_become_our_errors(kube, namespace):
    first = await kube.create(MAP, namespace, config_map("a"))
    await kube.patch(MAP, namespace, "a", {"data": {"x": "1"}})

    with pytest.raises(errors.AlreadyExists):
        await kube.create(MAP, namespace, config_map("a"))
    with pytest.raises(errors.NotFound, match='"b" not found'):
        await kube.get(MAP, namespace, "b")
    with pytest.raises(errors.Refused, match=r"metadata\.name"):
        await kube.create(MAP, namespace, config_map("Not A Name"))
    for precondition in ({"uid": "other"}, {"resource_version": first["metadata"]["resourceVersion"]}):
        with pytest.raises(errors.Conflict) as conflict:
            await kube.delete(MAP, namespace, "a", **precondition)
        assert not isinstance(conflict.value, errors.AlreadyExists)
    assert (await kube.get(MAP, namespace, "a"))["data"] == {"x": "1"}


@pytest.mark.parametrize("name", ["", ".", "..", "a?dryRun=None", "a#", "a/", "/", "x/../a", "%61"])
async def test_an_odd_name_deletes_nothing_else(kube, namespace, name):
    await kube.create(MAP, namespace, config_map("a"))
    with pytest.raises((errors.Refused, errors.NotFound)):
        await kube.delete(MAP, namespace, name)
    assert await kube.get(MAP, namespace, "a")


async def test_an_odd_namespace_reaches_no_other(kube, namespace):
    await kube.create(MAP, namespace, config_map("a"))
    with pytest.raises(errors.Refused, match="not a valid name"):
        await kube.get(MAP, f"{namespace}/configmaps/a/..", "x")


@pytest.mark.parametrize(
    ("fault", "error", "code", "retry_after"),
    [
        pytest.param({"status": 429, "retry_after": 7}, errors.Throttled, 429, 7, id="throttled"),
        pytest.param({"status": 503, "retry_after": 2}, errors.Transient, 503, 2, id="unavailable"),
        pytest.param({"status": 500}, errors.Transient, 500, 0, id="internal"),
        pytest.param({"reset": "before"}, errors.Transient, 0, 0, id="reset"),
    ],
)
async def test_passing_failures_say_when_to_retry(proxy, proxied, fault, error, code, retry_after):
    proxy.inject(MINE, **fault)
    with pytest.raises(error) as raised:
        await proxied.get(MAP, "default", "a")
    assert (type(raised.value), raised.value.code, raised.value.retry_after) == (error, code, retry_after)


async def test_a_write_whose_answer_is_lost_is_not_sent_again(kube, namespace, proxy, proxied):
    await proxied.create(MAP, namespace, config_map("a"))
    proxy.inject(matching("DELETE", agent="proxied"), reset="after", times=1)
    with pytest.raises(errors.Transient):
        await proxied.delete(MAP, namespace, "a")
    assert [request.method for request in proxy.requests if MINE(request)] == ["POST", "DELETE"]
    assert await kube.list_all(MAP, namespace, labels="mine=yes", metadata_only=True) == []


async def test_a_request_that_hangs_times_out(proxy):
    proxy.hold(matching(agent="impatient"))
    async with Client(load_credentials(str(proxy.kubeconfig)), agent="impatient", timeout=0.2) as client:
        with pytest.raises(errors.Transient, match=r"no answer from https://127\.0\.0\.1"):
            await client.get(MAP, "default", "a")


async def test_pages_are_one_snapshot(kube, namespace):
    for name in "abcde":
        await kube.create(MAP, namespace, config_map(name, x="1"))
    pages = []
    async for page in kube.pages(MAP, namespace, labels="mine=yes", page_size=2, metadata_only=True):
        pages.append([item["metadata"]["name"] for item in page.items])
        assert all("data" not in item for item in page.items)
        await kube.create(MAP, namespace, config_map(f"late-{len(pages)}"))
    assert pages == [["a", "b"], ["c", "d"], ["e"]]


async def test_a_watch_carries_an_object_near_the_size_limit(kube, namespace):
    version = (await kube.create(MAP, namespace, config_map("a")))["metadata"]["resourceVersion"]
    await kube.patch(MAP, namespace, "a", {"data": {"x": "é" * 500_000}}, metadata_only=True)
    async with contextlib.aclosing(
        kube.watch(MAP, namespace, resource_version=version, labels="mine=yes")
    ) as events:
        change, item = await asyncio.wait_for(anext(events), 60)
    assert (change, item["data"]["x"]) == ("MODIFIED", "é" * 500_000)


@pytest.mark.parametrize("content", [None, "", "{", "[1]", "clusters: 3", "current-context: nowhere"])
def test_an_unusable_kubeconfig_is_named(tmp_path, content):
    path = tmp_path / "kubeconfig"
    if content is not None:
        path.write_text(content)
    with pytest.raises(errors.CredentialsError, match=str(path)):
        load_credentials(str(path))


def test_an_unknown_context_is_named_beside_the_known_ones(tmp_path):
    path = tmp_path / "kubeconfig"
    path.write_text(json.dumps({"contexts": [{"name": name, "context": {}} for name in ("dev", "prod")]}))
    with pytest.raises(errors.CredentialsError, match='no context "prd"; its contexts are: dev, prod'):
        load_credentials(str(path), "prd")


async def test_an_expired_token_is_fetched_again(tmp_path):
    def issue(token):
        status = {"token": token, "expirationTimestamp": "2000-01-01T00:00:00Z"}
        reply.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    version, reply, path = "client.authentication.k8s.io/v1", tmp_path / "reply", tmp_path / "kubeconfig"
    config = {
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"}}],
        "users": [
            {"name": "u", "user": {"exec": {"apiVersion": version, "command": "cat", "args": [str(reply)]}}}
        ],
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "current-context": "x",
    }
    path.write_text(json.dumps(config))
    issue("first")
    credentials = load_credentials(str(path))
    assert credentials.authorization() == "Bearer first"
    issue("second")
    await eventually(lambda: credentials.authorization() == "Bearer second")
