"""What the commands that talk to a cluster share: kubectl's options, a client, and finding a set by name."""

import contextlib
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from coppice.api import Json
from coppice.api.kinds import CLIQUE, GROUP, POD_CLIQUE_SET, POD_GANG_SET, SET_KINDS, Kind
from coppice.api.labels import is_label_value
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
AllNamespacesOption = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]

_SHORT_NAMES = {POD_CLIQUE_SET: "pcs", POD_GANG_SET: "pgs", GROUP: "pcsg", CLIQUE: "pclq"}
_COMPLETION_SECONDS = 3


def run_in_cluster(
    command: "Callable[[Client, str], Awaitable[Result]]", namespace: str, context: str, kubeconfig: str
) -> Result:
    """Runs `command(client, namespace)` with the caller's credentials. An API error ends the process."""
    import logging

    from coppice.kube import errors

    # The `kubernetes` package only logs that a credential plugin has failed.
    logging.basicConfig(format="warning: credentials: %(message)s")
    try:
        return _run(command, namespace, context, kubeconfig)
    except (errors.ApiError, errors.CredentialsError) as error:
        fail("the server did not accept your credentials" if str(error) == "Unauthorized" else str(error))


def _run(
    command: "Callable[[Client, str], Awaitable[Result]]", namespace: str, context: str, kubeconfig: str
) -> Result:
    import uvloop

    from coppice.kube.client import Client
    from coppice.kube.credentials import load_credentials

    async def run() -> Result:
        async with Client(load_credentials(kubeconfig, context or None), agent="coppice-cli") as client:
            return await command(client, namespace or client.namespace)

    return uvloop.run(run())


def complete_set_name(ctx: typer.Context, incomplete: str) -> list[str]:
    """A shell cannot show errors while it completes, so a cluster that fails or is slow offers nothing."""
    import asyncio
    import logging

    from coppice.kube import errors

    logging.disable()
    names: set[str] = set()

    async def collect(client: "Client", namespace: str) -> None:
        async with asyncio.timeout(_COMPLETION_SECONDS):
            for kind in SET_KINDS:
                items = await client.list_all(kind, namespace, metadata_only=True)
                names.update(item["metadata"]["name"] for item in items)

    with contextlib.suppress(errors.ApiError, errors.CredentialsError, TimeoutError):
        _run(collect, *(ctx.params.get(option) or "" for option in ("namespace", "context", "kubeconfig")))
    return sorted(name for name in names if name.startswith(incomplete) and is_label_value(name))


SetArgument = Annotated[
    str,
    typer.Argument(
        metavar="NAME",
        help="A set's name. By default, every set.",
        autocompletion=complete_set_name,
        show_default=False,
    ),
]


def split_name(name: str, others: tuple[Kind, ...] = ()) -> tuple[tuple[Kind, ...], str]:
    """The kinds that NAME or `pcs/NAME` can mean, and the bare name. `others` are accepted besides sets."""
    prefix, slash, bare = name.rpartition("/")
    return (_kind_called(prefix, (*SET_KINDS, *others)),) if slash else SET_KINDS, bare


def describe_absence(kinds: tuple[Kind, ...], name: str, namespace: str) -> str:
    where = f'namespace "{namespace}"' if namespace else "any namespace"
    return f'no {" or ".join(kind.name for kind in kinds)} "{name}" in {where}'


async def find(
    client: "Client", namespace: str, kinds: tuple[Kind, ...], name: str
) -> tuple[Kind, Json] | None:
    """The kind and metadata of the one object of these kinds that has the name."""
    from coppice.kube import errors

    found: list[tuple[Kind, Json]] = []
    refusal = None
    for kind in kinds:
        try:
            found.append((kind, await client.get(kind, namespace, name, metadata_only=True)))
        except errors.NotFound:
            continue
        except errors.Refused as error:
            # The caller may have rights to only one of the two kinds.
            refusal = refusal or error
    if len(found) > 1:
        fail(
            f"both a PodCliqueSet and a PodGangSet are called {name}; write pcs/{name} or pgs/{name}", code=2
        )
    if refusal and not found:
        raise refusal
    return found[0] if found else None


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
