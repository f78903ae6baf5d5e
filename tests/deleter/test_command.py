"""`coppice delete`, with no service running."""

import asyncio
import io

import pytest
from rich.console import Console

from coppice.api import kinds
from coppice.api.kinds import CLIQUE, GROUP, POD
from coppice.cli.cascade_view import show_cascade
from coppice_client.v1 import deleter_pb2 as pb
from tests.support.waiting import eventually


async def test_it_returns_when_the_last_pod_is_gone(no_services, collector_paused, nursery, coppice_cli):
    tree = await nursery.tree(kind=kinds.POD_GANG_SET, node="node-0")
    slow = await nursery.make(POD, "slow", tree.of(CLIQUE)[0], node="node-0", stop_after="never")
    command = asyncio.create_task(coppice_cli("delete", "model"))

    async def the_rest_is_gone():
        assert await nursery.states([tree.root, *tree.things]) == {"gone"}

    await eventually(the_rest_is_gone)
    assert not command.done()
    await slow.delete(grace_seconds=0)

    *_, progress, last = (await command).stdout.splitlines()
    assert progress.startswith("Pod 7/7, ")
    assert last.startswith("PodGangSet model deleted in ")


async def test_dry_run_then_a_group_in_the_foreground_then_orphaning(no_services, nursery, coppice_cli):
    tree = await nursery.tree()
    group = tree.of(GROUP)[0]
    doomed = [group, *tree.beneath(group)]

    listed = await coppice_cli("delete", f"pcsg/{group.name}", "--dry-run")
    assert sorted(listed.stdout.split()) == sorted(f"{each.kind.name.lower()}/{each.name}" for each in doomed)
    assert await nursery.states(tree.things) == {"live"}

    await coppice_cli("delete", f"pcsg/{group.name}", "--cascade=foreground", "-n", nursery.namespace)
    assert await nursery.states(doomed) == {"gone"}

    assert "kept" in (await coppice_cli("delete", "model", "--cascade=orphan")).stdout
    assert await tree.root.state() == "gone"
    assert await nursery.states(set(tree.things) - set(doomed)) == {"live"}


async def test_it_has_only_the_callers_rights(no_services, nursery, coppice_cli, kubectl, cluster, tmp_path):
    root = await nursery.make(kinds.POD_CLIQUE_SET, "model")
    await kubectl("create", "role", "reader", "--verb=get,list", "--resource=podcliquesets")
    account = f"--serviceaccount={nursery.namespace}:default"
    await kubectl("create", "rolebinding", "reader", "--role=reader", account)
    token = (await kubectl("create", "token", "default")).stdout.strip()
    kubeconfig = cluster.write_kubeconfig(tmp_path / "reader", token=token, namespace=nursery.namespace)

    result = await coppice_cli("delete", "model", "--kubeconfig", kubeconfig, check=False)

    assert result.returncode == 1
    assert 'cannot delete resource "podcliquesets"' in result.stderr
    assert await root.state() == "live"


async def test_bad_input_deletes_nothing(no_services, nursery, coppice_cli):
    twins = [await nursery.make(kind, "twin") for kind in kinds.SET_KINDS]

    async def refused(arguments, code, message):
        result = await coppice_cli("delete", *arguments, check=False)
        assert (result.returncode, message in result.stderr) == (code, True), result.stderr

    await asyncio.gather(
        refused(["absent"], 1, 'no PodCliqueSet or PodGangSet "absent"'),
        refused(["twin"], 2, "write pcs/twin or pgs/twin"),
        refused(["pod/twin"], 2, "not one of pcs, pgs, pcsg, pclq"),
        refused(["pcs/"], 1, "not a valid name"),
        refused(["twin", "--context", "absent"], 1, "cannot load credentials"),
    )

    assert await nursery.states(twins) == {"live"}


@pytest.mark.parametrize("terminal", [True, False])
async def test_blockers_are_drawn_as_plain_text(terminal):
    blocker = pb.Blocker(object={"kind": "Pod", "name": "a"}, reason="Refused", message="[/red] \x1b]0;x")
    cascade = pb.Cascade(kinds=[{"kind": "Pod", "found": 3, "marked": 2, "gone": 1}], blockers=[blocker])
    output = io.StringIO()

    async def snapshots():
        yield cascade

    assert (
        await show_cascade(snapshots(), Console(file=output, force_terminal=terminal, width=100)) == cascade
    )

    assert "1/3 gone" in output.getvalue()
    assert r"Pod a: Refused: [/red] \x1b]0;x" in output.getvalue()
