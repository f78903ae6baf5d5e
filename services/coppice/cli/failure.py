"""How a command ends when something expected goes wrong."""

import sys
from typing import NoReturn

import typer


def as_text(text: str) -> str:
    """Spells out control characters, so that a name or message cannot drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else ascii(char)[1:-1] for char in text)


def fail(message: str, code: int = 1) -> NoReturn:
    print(f"error: {as_text(message)}", file=sys.stderr)
    raise typer.Exit(code)
