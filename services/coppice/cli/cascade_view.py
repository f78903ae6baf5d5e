"""Draws a cascade's progress: bars on a terminal, and plain lines in a pipe or a log."""

import time
from collections.abc import AsyncIterable

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from coppice.cli.failure import as_text
from coppice_client.v1 import deleter_pb2 as pb

_LINE_SECONDS = 2


async def show_cascade(snapshots: AsyncIterable[pb.Cascade], console: Console) -> pb.Cascade:
    """Shows each snapshot until there are no more, and returns the last."""
    last = pb.Cascade()
    if console.is_terminal:
        with Live(console=console, auto_refresh=False) as live:
            async for last in snapshots:
                live.update(render(last), refresh=True)
        return last
    printed_at, printed = time.monotonic(), list[str]()
    async for last in snapshots:
        blockers = [_describe(each) for each in last.blockers if each.reason != "Terminating"]
        ended = last.state != pb.CASCADE_STATE_RUNNING
        if last.kinds and (ended or blockers != printed or time.monotonic() - printed_at > _LINE_SECONDS):
            console.out(", ".join(f"{row.kind} {row.gone}/{row.found}" for row in last.kinds) + " gone")
            printed_at = time.monotonic()
        for line in blockers:
            if line not in printed:
                console.out(line, highlight=False)
        printed = blockers
    return last


def render(cascade: pb.Cascade) -> RenderableType:
    table = Table.grid(padding=(0, 2))
    for row in cascade.kinds:
        terminating = row.marked - row.gone
        table.add_row(
            Text(as_text(row.kind)),
            ProgressBar(total=row.found, completed=row.gone, width=30),
            f"{row.gone}/{row.found} gone" + (f", {terminating} terminating" if terminating else ""),
        )
    lines = [
        Text(_describe(blocker), style="dim" if blocker.reason == "Terminating" else "yellow")
        for blocker in cascade.blockers
    ]
    if (unnamed := cascade.blocker_count - len(lines)) > 0:
        lines.append(Text(f"and {unnamed} more", style="dim"))
    return Group(table, *lines)


def _describe(blocker: pb.Blocker) -> str:
    text = f"{blocker.object.kind} {blocker.object.name}: {blocker.reason}: {blocker.message}"
    return as_text(text.replace("\n", " "))
