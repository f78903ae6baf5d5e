"""`coppice sandbox`."""

from pathlib import Path
from typing import Annotated

import typer

from coppice.cli.failure import as_text, fail


def sandbox(
    directory: Annotated[
        Path, typer.Option("--dir", metavar="DIR", help="Where the kubeconfig, logs and spans go.")
    ] = Path(".sandbox"),
    nodes: Annotated[int, typer.Option(metavar="N", min=0, max=5000, help="How many nodes.")] = 100,
    no_services: Annotated[
        bool, typer.Option("--no-services", help="Run the cluster without Coppice's services.")
    ] = False,
) -> None:
    """Run a local cluster until interrupted.

    Its control plane is real, and its nodes are simulated.
    """
    import asyncio

    from coppice.sandbox.cluster import running_sandbox
    from coppice.sandbox.errors import SandboxError
    from coppice.serving.process import run_until_signal

    async def run() -> None:
        async with running_sandbox(directory, nodes) as local:
            line = f"ready kubeconfig={local.workspace.kubeconfig}"
            if not no_services:
                await local.services.start()
                line += "".join(f" {service.name}={service.address}" for service in local.services)
            print(as_text(line), flush=True)
            while True:
                local.check()
                await asyncio.sleep(0.5)

    try:
        run_until_signal(run())
    except SandboxError as error:
        fail(str(error))
