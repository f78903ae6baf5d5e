"""`coppice delete`. It runs the deleter's engine itself, so it is as fast with the services down."""

import functools
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from coppice.api.kinds import CLIQUE, GROUP
from coppice.cli.cluster import ContextOption, KubeconfigOption, NamespaceOption, find, run_in_cluster
from coppice.cli.failure import fail

if TYPE_CHECKING:
    from coppice.kube.client import Client


class Policy(StrEnum):
    BACKGROUND = "background"
    FOREGROUND = "foreground"
    ORPHAN = "orphan"


def delete(
    name: Annotated[str, typer.Argument(help="A set's name, or pcsg/NAME or pclq/NAME.")],
    cascade: Annotated[Policy, typer.Option(help="What becomes of its dependents, as in kubectl.")] = (
        Policy.BACKGROUND
    ),
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="List what would go, and delete nothing.")
    ] = False,
    namespace: NamespaceOption = "",
    context: ContextOption = "",
    kubeconfig: KubeconfigOption = "",
) -> None:
    """Delete a set, scaling group or clique, and wait until its last pod is gone."""
    run_in_cluster(functools.partial(_delete, name, cascade, dry_run), namespace, context, kubeconfig)


async def _delete(name: str, policy: Policy, dry_run: bool, client: "Client", namespace: str) -> None:
    import time

    import structlog
    from rich.console import Console

    from coppice.cli.cascade_view import show_cascade
    from coppice.deleter.reader import Reader
    from coppice.deleter.registry import Registry
    from coppice.deleter.remover import Api
    from coppice.deleter.targets import Target, preview
    from coppice.kube.limiter import Limiter
    from coppice.serving.config import DeleterConfig
    from coppice_client.v1 import deleter_pb2 as pb

    # The engine's log would only repeat what is drawn.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    target = Target.of(*await find(client, namespace, name, others=(GROUP, CLIQUE), metadata_only=True))
    propagation = pb.Propagation.Value(f"PROPAGATION_{policy.name}")
    api = Api(Reader(client), Limiter(DeleterConfig().max_concurrency))
    if dry_run:
        for ref in await preview(api.reader, target, propagation):
            print(f"{ref.kind.name.lower()}/{ref.name}")
        return

    started = time.monotonic()
    described = f"{target.ref.kind.name} {target.ref.name}"
    cascades = Registry(api)
    try:
        cascade = await cascades.start(target, propagation)
        last = await show_cascade(cascade.follow(), Console(highlight=False))
    finally:
        await cascades.stop()
    if last.state != pb.CASCADE_STATE_DONE:
        fail(f"{described} is being deleted, but its progress cannot be followed: {last.error}")
    kept = "; its dependents were kept" if last.propagation == pb.PROPAGATION_ORPHAN else ""
    print(f"{described} deleted in {time.monotonic() - started:.1f} s{kept}")
