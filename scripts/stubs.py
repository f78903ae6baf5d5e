"""Generates the gRPC stubs in clients/coppice_client/v1 from proto/. With --check, only compares."""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / "clients/coppice_client/v1"


def generate() -> dict[str, str]:
    plugins = Path(sys.executable).parent
    with tempfile.TemporaryDirectory() as out:
        subprocess.run(
            [
                sys.executable,
                "-m",
                "grpc_tools.protoc",
                f"-I{ROOT / 'proto'}",
                *(f"--plugin={plugins / f'protoc-gen-{name}'}" for name in ("mypy", "mypy_grpc")),
                *(f"--{name}_out={out}" for name in ("python", "grpc_python")),
                *(f"--{name}_out=quiet:{out}" for name in ("mypy", "mypy_grpc")),
                *sorted(map(str, (ROOT / "proto").rglob("*.proto"))),
            ],
            check=True,
        )
        return {path.name: relocate(path.read_text()) for path in Path(out).rglob("*_pb2*")}


def relocate(source: str) -> str:
    """protoc assumes that Python packages mirror proto packages, which here would be the services' own."""
    source = re.sub(r"from coppice\.\w+\.v1 import", "from coppice_client.v1 import", source)
    return re.sub(r"coppice\.\w+\.v1\.(\w+_pb2)", r"coppice_client.v1.\1", source)


def main() -> None:
    stale = {
        name: source
        for name, source in generate().items()
        if not (TARGET / name).exists() or (TARGET / name).read_text() != source
    }
    if stale and "--check" in sys.argv:
        sys.exit(f"out of date, run `make stubs`: {', '.join(sorted(stale))}")
    for name, source in stale.items():
        (TARGET / name).write_text(source)


if __name__ == "__main__":
    main()
