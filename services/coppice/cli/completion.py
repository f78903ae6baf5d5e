"""`coppice completion`, and the same completion for `kubectl coppice`."""

import contextlib
import io
import os
import shlex
import sys
from enum import StrEnum

_VARIABLE = "_COPPICE_COMPLETE"


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def completion(shell: Shell) -> None:
    """Print the completion script for a shell.

    Load it with `source <(coppice completion bash)`, or `coppice completion fish | source`.
    """
    from typer.completion import get_completion_script  # type: ignore[attr-defined]

    print(get_completion_script(prog_name="coppice", complete_var=_VARIABLE, shell=shell))


def prepare_completion() -> None:
    """Typer does this only when it may add its own two options for installing the script."""
    if _VARIABLE in os.environ:
        from typer.completion import completion_init  # type: ignore[attr-defined]

        completion_init()


def complete_for_kubectl() -> None:
    """kubectl runs `kubectl_complete-coppice WORDS` and reads a candidate a line, then ":" and its flags."""
    from coppice.cli.main import main

    words = shlex.join(["coppice", *sys.argv[1:]])
    os.environ.update({_VARIABLE: "complete_bash", "COMP_WORDS": words, "COMP_CWORD": str(len(sys.argv) - 1)})
    with contextlib.redirect_stdout(io.StringIO()) as captured, contextlib.suppress(SystemExit):
        main()
    candidates = captured.getvalue().split()
    # 4 keeps the shell from offering files as well.
    print(*candidates, ":4" if candidates else ":0", sep="\n")
