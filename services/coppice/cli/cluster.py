"""What the commands that talk to a cluster share: kubectl's options, a client, and finding a set by name."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from coppice.api import Json
from coppice.api.kinds import CLIQUE, GROUP, POD_CLIQUE_SET, POD_GANG_SET, SET_KINDS, Kind
from coppice.cli.failure import fail

if TYPE_CHECKING:
    from coppice.kube.client import Client

Result = TypeVar("Result")

NamespaceOption = Annotated[
    str, typer.Option("--namespace", "-n", metavar="NAME", help="By default, the context's namespace.")
]
ContextOption = Annotated[str, typer.Option(metavar="NAME", help="The kubeconfig context to use.")]
KubeconfigOption = Annotated[
    str, typer.Option(metavar="FILE", help="By default, $KUBECONFIG or ~/.kube/config.")
]

_SHORT_NAMES = {POD_CLIQUE_SET: "pcs", POD_GANG_SET: "pgs", GROUP: "pcsg", CLIQUE: "pclq"}


def run_in_cluster(
    command: "Callable[[Client, str], Awaitable[Result]]", namespace: str, context: str, kubeconfig: str
) -> Result:
    """Runs `command(client, namespace)` with the caller's credentials. An API error ends the process."""
    import uvloop

    from coppice.kube import errors
    from coppice.kube.client import Client
    from coppice.kube.credentials import load_credentials

    async def run() -> Result:
        async with Client(load_credentials(kubeconfig, context or None), agent="coppice-cli") as client:
            return await command(client, namespace or client.namespace)

    try:
        return uvloop.run(run())
    except (errors.ApiError, errors.CredentialsError) as error:
        fail(str(error))


async def find(
    client: "Client",
    namespace: str,
    name: str,
    *,
    others: tuple[Kind, ...] = (),
    metadata_only: bool = False,
) -> tuple[Kind, Json]:
    """The set of either kind called NAME, or the object written as `pcs/NAME`, `pclq/NAME` and so on.

    `others` are the kinds besides sets that the command accepts.
    """
    from coppice.kube import errors

    prefix, slash, bare = name.rpartition("/")
    kinds = (_kind_called(prefix, (*SET_KINDS, *others)),) if slash else SET_KINDS
    found: list[tuple[Kind, Json]] = []
    refusal = None
    for kind in kinds:
        try:
            found.append((kind, await client.get(kind, namespace, bare, metadata_only=metadata_only)))
        except errors.NotFound:
            continue
        except errors.Refused as error:
            # The caller may have rights to only one of the two kinds.
            refusal = refusal or error
    if len(found) > 1:
        fail(
            f"both a PodCliqueSet and a PodGangSet are called {bare}; write pcs/{bare} or pgs/{bare}", code=2
        )
    if not found:
        wanted = " or ".join(kind.name for kind in kinds)
        fail(str(refusal or f'no {wanted} "{bare}" in namespace "{namespace}"'))
    return found[0]


def _kind_called(word: str, kinds: tuple[Kind, ...]) -> Kind:
    spellings = {
        spelling + suffix: kind
        for kind in kinds
        for spelling in (_SHORT_NAMES[kind], kind.name.lower(), kind.plural)
        for suffix in ("", f".{kind.group}")
    }
    if word.lower() not in spellings:
        fail(f'"{word}" is not one of {", ".join(_SHORT_NAMES[kind] for kind in kinds)}', code=2)
    return spellings[word.lower()]
