"""Writes the CRDs into helm/coppice/definitions. With --check, only compares."""

import json
import sys
from pathlib import Path

from coppice.api.crds import manifests

# Not crds/, which Helm installs once and never upgrades.
TARGET = Path(__file__).resolve().parent.parent / "helm/coppice/definitions"


def main() -> None:
    wanted = {
        TARGET / f"{crd['metadata']['name']}.json": json.dumps(crd, separators=(",", ":")) + "\n"
        for crd in manifests()
    }
    found = {path: path.read_text() for path in TARGET.iterdir()}
    stale = sorted(path for path in wanted | found if wanted.get(path) != found.get(path))
    if stale and "--check" in sys.argv:
        sys.exit(f"out of date, run `make crds`: {', '.join(path.name for path in stale)}")
    for path in stale:
        if path in wanted:
            path.write_text(wanted[path])
        else:
            path.unlink()


if __name__ == "__main__":
    main()
