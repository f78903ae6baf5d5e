"""Draws the JSON of `coppice bench` as one SVG, on standard output.

    python scripts/bench_chart.py Coppice=bench.json "Grove, tuned=grove.json" > docs/performance.svg

A label names the operator in its file and may be repeated; the first is highlighted. Each measure has a
linear scale of its own, and is drawn if there are at least two figures to compare.
"""

import json
import sys
from pathlib import Path
from typing import Any
from xml.sax.saxutils import escape

_WIDTH, _LEFT, _LONGEST_BAR, _ROW = 760, 170, 460, 20
_SIDES = {"collector": "Kubernetes' collector", "floor": "API server's floor"}

Bars = dict[str, dict[str, Any]]


def read(arguments: list[str]) -> dict[str, Bars]:
    """By the measure's title, then by label. Of two figures for one bar, that from more runs is kept."""
    panels: dict[str, Bars] = {}
    for argument in arguments:
        operator, _, path = argument.partition("=")
        for measure in json.loads(Path(path).read_text())["measures"].values():
            if measure["unit"] != "s":
                continue
            bars = panels.setdefault(measure["title"], {})
            for side, figure in measure["sides"].items():
                label = _SIDES.get(side, operator)
                bars[label] = max(bars.get(label, figure), figure, key=lambda each: len(each["runs"]))
    return {title: bars for title, bars in panels.items() if len(bars) > 1}


def draw(panels: dict[str, Bars], highlighted: str) -> str:
    shapes, y = [], 4
    for title, bars in panels.items():
        y += _ROW + 6
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{escape(title)}</text>')
        longest = max(figure["value"] for figure in bars.values())
        for label, figure in sorted(bars.items(), key=lambda bar: bar[1]["value"]):
            y += _ROW
            seconds = figure["value"]
            width = max(1, round(_LONGEST_BAR * seconds / longest))
            colour = (
                "#2e7d4f" if label == highlighted else "#c4c9ce" if label == _SIDES["floor"] else "#6b7785"
            )
            caption = (
                f"{'more than ' if figure['more_than'] else ''}{seconds:.{0 if seconds >= 100 else 1}f} s"
            )
            shapes += [
                f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(label)}</text>',
                f'<rect x="{_LEFT}" y="{y - 12}" width="{width}" height="15" fill="{colour}"/>',
                f'<text x="{_LEFT + width + 6}" y="{y}">{caption}</text>',
            ]
        y += 6
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 12}" role="img" '
        'font-family="sans-serif" font-size="13" fill="#1f2328">'
    )
    background = '<rect width="100%" height="100%" fill="#fff"/>'
    return "\n".join([opening, "<title>Seconds; shorter is better</title>", background, *shapes, "</svg>"])


def main(arguments: list[str]) -> None:
    if not arguments or not all("=" in argument for argument in arguments):
        sys.exit("usage: bench_chart.py LABEL=FILE...")
    try:
        panels = read(arguments)
    except OSError as error:
        sys.exit(f"error: cannot read {error.filename}: {error.strerror}")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        sys.exit(f"error: a file was not written by `coppice bench`: {error!r}")
    if not panels:
        sys.exit("error: no measure has two figures to compare")
    print(draw(panels, arguments[0].partition("=")[0]))


if __name__ == "__main__":
    main(sys.argv[1:])
