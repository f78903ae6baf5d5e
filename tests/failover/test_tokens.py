"""Tokens change under a running client."""

import asyncio
import json
import os

import pytest
import yaml

from coppice.api.kinds import POD
from coppice.kube import errors
from coppice.kube.client import Client
from coppice.kube.credentials import load_credentials
from tests.support.builders import pod

VERSION = "client.authentication.k8s.io/v1"


def kubeconfig(cluster, tmp_path, user, server=None):
    config = yaml.safe_load(cluster.kubeconfig.read_text())
    config["users"][0]["user"] = user
    if server:
        config["clusters"][0]["cluster"]["server"] = server
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    return str(tmp_path / "kubeconfig")


def plugin(path):
    return {"exec": {"apiVersion": VERSION, "command": "cat", "args": [str(path)]}}


def credential(token, **status):
    return json.dumps({"apiVersion": VERSION, "kind": "ExecCredential", "status": {"token": token, **status}})


@pytest.mark.parametrize("source", ["file", "plugin"])
async def test_a_rejected_token_is_replaced_without_failing_a_request(cluster, tmp_path, namespace, source):
    path = tmp_path / "token"
    user, spell = ({"tokenFile": str(path)}, str) if source == "file" else (plugin(path), credential)
    path.write_text(spell("revoked"))
    async with Client(load_credentials(kubeconfig(cluster, tmp_path, user))) as client:
        path.write_text(spell(cluster.sandbox.control_plane.token))
        await asyncio.gather(*(client.create(POD, namespace, pod(f"p{index}")) for index in range(8)))
        assert len(await client.list_all(POD, namespace)) == 8


async def test_another_clusters_token_is_not_sent(cluster, tmp_path, namespace):
    async with Client(load_credentials(kubeconfig(cluster, tmp_path, {"token": "revoked"}))) as client:
        valid = {"token": cluster.sandbox.control_plane.token}
        kubeconfig(cluster, tmp_path, valid, server="https://127.0.0.1:1")
        with pytest.raises(errors.Refused, match="Unauthorized"):
            await client.list_all(POD, namespace)


async def test_a_hung_plugin_holds_up_no_request(cluster, tmp_path, namespace):
    path = tmp_path / "reply"
    reply = credential(cluster.sandbox.control_plane.token, expirationTimestamp="2000-01-01T00:00:00Z")
    path.write_text(reply)
    async with Client(load_credentials(kubeconfig(cluster, tmp_path, plugin(path)))) as client:
        path.unlink()
        os.mkfifo(path)
        assert await client.list_all(POD, namespace) == []
        # Opening returns once the plugin is reading, and the plugin once this is closed.
        with await asyncio.to_thread(path.open, "w") as pipe:
            assert await client.list_all(POD, namespace) == []
            pipe.write(reply)
