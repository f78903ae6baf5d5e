"""The command's entry point and its list of subcommands."""

import io
import re
import sys
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from coppice.cli.bench import bench
from coppice.cli.completion import completion, prepare_completion
from coppice.cli.crds import crds
from coppice.cli.delete import delete
from coppice.cli.demo import demo
from coppice.cli.plan import plan
from coppice.cli.sandbox import sandbox
from coppice.cli.serve import serve
from coppice.cli.soak import soak
from coppice.cli.tree import tree
from coppice.cli.why import why

_CLUSTER_OPTION = re.compile(
    r"(-n|--namespace|--context|--kubeconfig)|-n.+|--(namespace|context|kubeconfig)=.*"
)


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """As in kubectl, `-n NAME` and the like may come before the subcommand."""
        start = 0
        while start < len(args) and (match := _CLUSTER_OPTION.fullmatch(args[start])):
            start += 2 if match[1] else 1
        if start < len(args):
            args = [args[start], *args[:start], *args[start + 1 :]]
        return super().parse_args(ctx, args)


app = typer.Typer(
    cls=_Commands,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"coppice {version('coppice')}")
        raise typer.Exit


@app.callback()
def coppice(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run multi-node AI inference on Kubernetes, with Grove's API."""


app.command()(plan)
app.command()(tree)
app.command()(why)
app.command()(delete)
app.command()(crds)
app.command()(serve)
app.command()(sandbox)
app.command()(demo)
app.command(short_help="Time an operator on a large set.")(bench)
app.command(short_help="Check safety under random changes and faults.")(soak)
app.command()(completion)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    prepare_completion()
    is_plugin = Path(sys.argv[0]).stem == "kubectl-coppice"
    app(prog_name="kubectl coppice" if is_plugin else "coppice", complete_var="_COPPICE_COMPLETE")
