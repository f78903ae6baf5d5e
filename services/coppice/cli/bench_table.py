"""The table that `coppice bench` ends with."""

from coppice.cli.output import aligned
from coppice.sandbox.bench.results import MEASURES, Results
from coppice.sandbox.bench.sides import SIDES


def print_table(results: Results) -> None:
    summaries = results.summaries()
    sides = [side for side in SIDES if any(side in row for row in summaries.values())]
    rows = [["MEASURE", "RUNS", *(side.upper() for side in sides), "RATIO"]]
    for key, row in summaries.items():
        measure, ours, floor = MEASURES[key], row.get("operator"), row.get("floor")
        against = "the floor"
        if key in ("tenfold-up", "tenfold-down"):
            floor = summaries.get(key.replace("tenfold", "onefold"), {}).get("operator")
            against = "the size of one"
        ratio = ""
        if ours and floor and not floor.more_than:
            ratio = f"{'more than ' if ours.more_than else ''}{ours.value / floor.value:.2f} x {against}"
        runs = max(map(len, results.samples[key].values()))
        cells = [row[side].text(measure.unit) if side in row else "" for side in sides]
        rows.append([measure.title, str(runs), *cells, ratio])
    for cells in aligned(rows) if summaries else ():
        print("".join(cells).rstrip())
