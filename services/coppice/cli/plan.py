"""`coppice plan`."""

import json
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from coppice.api import Json, kinds
from coppice.cli.failure import as_text, fail

if TYPE_CHECKING:
    from coppice.api.documents import Document


class Output(StrEnum):
    TREE = "tree"
    JSON = "json"


def plan(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="YAML or JSON; - is standard input.")],
    output: Annotated[Output, typer.Option("--output", "-o", help="How to print the result.")] = Output.TREE,
) -> None:
    """Check the sets in a file and show their gangs. Needs no cluster; exits with 1 if one is invalid."""
    from coppice.api.documents import DocumentError, read_documents

    try:
        objects = [item for document in read_documents(file) for item in document.objects()]
    except DocumentError as error:
        fail(str(error))
    manifests = [item for item in objects if _is_meant_as_set(item.value)]
    if not manifests:
        found = ", ".join(sorted({item.value["kind"][:63] for item in objects})[:10]) or "nothing"
        fail(f"{file}: no PodCliqueSet or PodGangSet; found {found}")

    reports = [_report(manifest) for manifest in manifests]
    if output is Output.JSON:
        print(json.dumps({"sets": reports}, indent=2))
    else:
        for manifest, report in zip(manifests, reports, strict=True):
            _print(manifest.source, report)
    if not all(report["valid"] for report in reports):
        raise typer.Exit(1)


def _is_meant_as_set(manifest: Json) -> bool:
    """A misspelt kind in our API group is reported, where any other kind is passed over."""
    others = (kinds.CLIQUE, kinds.GROUP, kinds.TOPOLOGY_BINDING)
    if manifest["apiVersion"].startswith(f"{kinds.POD_CLIQUE_SET.group}/"):
        return all(manifest["kind"] != kind.name for kind in others)
    return any(manifest["kind"] == kind.name for kind in kinds.SET_KINDS)


def _report(document: "Document") -> Json:
    from coppice.planner.layout import lay_out
    from coppice.planner.report import summarize
    from coppice.planner.validation import validate

    manifest = document.value
    violations = [
        {"field": each.field, "line": document.line(each.field), "message": each.message}
        for each in validate(manifest)
    ]
    metadata = manifest["metadata"] if isinstance(manifest.get("metadata"), dict) else {}
    name = metadata.get("name") or metadata.get("generateName")
    return {
        "kind": manifest["kind"],
        "name": name if isinstance(name, str) else "",
        "valid": not violations,
        "violations": sorted(violations, key=lambda violation: violation["line"]),
        **({} if violations else summarize(lay_out(manifest, {}, {}).layout)),
    }


def _print(source: str, report: Json) -> None:
    from coppice.planner.report import draw_tree

    title = f"{report['kind'][:63]} {report['name'][:63]}".strip(" ")
    if report["valid"]:
        lines, stream = list(draw_tree(title, report)), sys.stdout
    else:
        problems = (
            f"{source}:{each['line']}: {each['field']}: {each['message']}" for each in report["violations"]
        )
        lines, stream = [f"error: {title} is invalid", *problems], sys.stderr
    for line in lines:
        printable = as_text(line).replace("\n", "\\n")
        print(printable.encode(stream.encoding, "backslashreplace").decode(stream.encoding), file=stream)
