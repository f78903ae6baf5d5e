"""`coppice delete`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coppice.api.kinds import CLIQUE, GROUP
from coppice.cli.cluster import (
    ContextOption,
    KubeconfigOption,
    NamespaceOption,
    complete_set_name,
    run_in_cluster,
)
from coppice.cli.failure import fail
from coppice.cli.set_names import describe_absence, find, split_name

if TYPE_CHECKING:
    from coppice.kube.client import Client


class Policy(StrEnum):
    BACKGROUND = "background"
    FOREGROUND = "foreground"
    ORPHAN = "orphan"


def delete(
    names: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME",
            help="A set's name, or pcsg/NAME or pclq/NAME.",
            autocompletion=complete_set_name,
        ),
    ] = None,
    filenames: Annotated[
        list[Path] | None,
        typer.Option("--filename", "-f", metavar="FILE", help="Delete the sets in it, and no other kind."),
    ] = None,
    cascade: Annotated[Policy, typer.Option(help="What becomes of its dependents, as in kubectl.")] = (
        Policy.BACKGROUND
    ),
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go, and delete nothing.")
    ] = False,
    ignore_not_found: Annotated[
        bool, typer.Option("--ignore-not-found", help="Pass over a name that does not exist.")
    ] = False,
    namespace: NamespaceOption = "",
    context: ContextOption = "",
    kubeconfig: KubeconfigOption = "",
) -> None:
    """Delete a set and wait until its last pod is gone.

    Also takes scaling groups and cliques. If one name is wrong, nothing is deleted.
    """
    if bool(names) == bool(filenames):
        fail("give either names or -f FILE", code=2)

    from coppice.cli.deleting import delete_targets
    from coppice.cli.manifests import identify, read_sets
    from coppice.deleter.targets import Target

    named = [split_name(name, (GROUP, CLIQUE)) for name in names or ()]
    documents = read_sets(filenames) if filenames else []

    async def run(client: "Client", default: str) -> None:
        wanted = [(kinds, default, name) for kinds, name in named]
        for document in documents:
            kind, where, name = identify(document, namespace, default)
            wanted.append(((kind,), where, name))
        targets = {}
        for kinds, where, name in wanted:
            if found := await find(client, where, kinds, name):
                target = Target.of(*found)
                targets[target.ref.uid] = target
            elif not ignore_not_found:
                fail(describe_absence(kinds, name, where))
        await delete_targets(client, list(targets.values()), cascade.name, dry_run)

    run_in_cluster(run, namespace, context, kubeconfig)
