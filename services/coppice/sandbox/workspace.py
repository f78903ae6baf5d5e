"""The sandbox's directory. It may hold a user's files, so only what the sandbox made is ever removed."""

import contextlib
import fcntl
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from coppice.sandbox.errors import SandboxError


@dataclass(frozen=True)
class Workspace:
    root: Path

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def state(self) -> Path:
        """etcd's data, keys and settings, which last for one run."""
        return self.root / ".coppice-state"

    def log(self, name: str) -> Path:
        return self.root / f"{name}.log"


@contextlib.contextmanager
def claimed(root: Path) -> Iterator[Workspace]:
    """Holds `root` against other sandboxes. Logs and spans stay behind."""
    workspace = Workspace(root.absolute())
    with contextlib.ExitStack() as stack:
        try:
            root.mkdir(parents=True, exist_ok=True)
            lock = os.open(root, os.O_RDONLY)
            stack.callback(os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            kubeconfig = workspace.kubeconfig
            if kubeconfig.exists() and not _is_ours(kubeconfig):
                raise SandboxError(f"{kubeconfig} was not written by a sandbox; move it or use another --dir")
            _clear(workspace)
            stack.callback(_clear, workspace)
            workspace.state.mkdir(mode=0o700)
        except BlockingIOError as error:
            raise SandboxError(f"another sandbox is running in {root}") from error
        except OSError as error:
            raise SandboxError(f"cannot use {root} for the sandbox: {error.strerror}") from error
        yield workspace


def write_kubeconfig(path: Path, server: str, authority: Path, token: str) -> None:
    context = {"cluster": "coppice-sandbox", "user": "coppice-sandbox"}
    cluster = {"server": server, "certificate-authority": str(authority)}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "coppice-sandbox", "cluster": cluster}],
        "users": [{"name": "coppice-sandbox", "user": {"token": token}}],
        "contexts": [{"name": "coppice-sandbox", "context": context}],
        "current-context": "coppice-sandbox",
    }
    path.touch(mode=0o600)
    path.write_text(yaml.safe_dump(config))


def _is_ours(kubeconfig: Path) -> bool:
    # One entry that a user has added makes the file theirs.
    try:
        config = yaml.safe_load(kubeconfig.read_bytes())
        names = {entry["name"] for section in ("clusters", "users") for entry in config[section]}
    except (OSError, yaml.YAMLError, TypeError, KeyError):
        return False
    return names == {"coppice-sandbox"}


def _clear(workspace: Workspace) -> None:
    shutil.rmtree(workspace.state, ignore_errors=True)
    if _is_ours(workspace.kubeconfig):
        workspace.kubeconfig.unlink()
