"""How a command ends when something expected goes wrong."""

import sys
from typing import NoReturn

import typer

# 1 is a failure and 2 a wrong command line. This one means that the command worked and has bad news.
NEEDS_ATTENTION = 3


def as_text(text: str) -> str:
    """Spells out control characters, so that a name or message cannot drive the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def as_line(text: str) -> str:
    """Line breaks too, so that it cannot pass for another line of ours."""
    return as_text(text).replace("\n", "\\n")


def warn(message: str) -> None:
    print(f"warning: {as_line(message)}", file=sys.stderr)


def fail(message: str, code: int = 1) -> NoReturn:
    print(f"error: {as_text(message)}", file=sys.stderr)
    raise typer.Exit(code)
