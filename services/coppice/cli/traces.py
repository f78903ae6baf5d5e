"""Draws a trace as a tree."""

from collections import defaultdict
from collections.abc import Sequence

from rich.text import Text
from rich.tree import Tree

from coppice.cli.failure import as_text
from coppice.sandbox.collector import Span


def trace_tree(spans: Sequence[Span]) -> Tree:
    """Siblings of one name share a line, which gives the time from the first's start to the last's end."""
    known = {span.span_id for span in spans}
    children: dict[str, list[Span]] = defaultdict(list)
    for span in spans:
        children[span.parent_id if span.parent_id in known else ""].append(span)

    def grow(branch: Tree, siblings: list[Span]) -> None:
        alike: dict[tuple[str, str], list[Span]] = defaultdict(list)
        for span in sorted(siblings, key=lambda span: span.start):
            alike[span.service, span.name].append(span)
        for group in alike.values():
            grow(branch.add(_line(group)), [child for span in group for child in children[span.span_id]])

    tree = Tree(Text(f"trace {spans[0].trace_id}"))
    grow(tree, children[""])
    return tree


def _line(group: list[Span]) -> Text:
    first = group[0]
    milliseconds = (max(span.end for span in group) - first.start) * 1000
    failed = sum(span.failed for span in group)
    return Text.assemble(
        (as_text(first.service.removeprefix("coppice-")), "cyan"),
        f"  {as_text(first.name.rpartition('/')[2])}",
        f" x{len(group)}" if len(group) > 1 else "",
        (f"  {milliseconds:,.0f} ms", "dim"),
        (f"  {failed} failed" if failed else "", "red"),
    )
