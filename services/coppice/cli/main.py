"""The command's entry point and its list of subcommands."""

import typer

from coppice.cli.crds import crds
from coppice.cli.delete import delete
from coppice.cli.demo import demo
from coppice.cli.plan import plan
from coppice.cli.sandbox import sandbox
from coppice.cli.serve import serve

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback()
def coppice() -> None:
    """Run multi-node AI inference on Kubernetes, with Grove's API."""


app.command()(crds)
app.command()(delete)
app.command()(plan)
app.command()(serve)
app.command()(sandbox)
app.command()(demo)


def main() -> None:
    app()
