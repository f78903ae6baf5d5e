"""Kubernetes resource quantities, such as "500m", "16Gi" or 0.5."""

import math
import re
from fractions import Fraction
from functools import lru_cache

# Valid in Python and in RE2, so that the CRDs can carry it.
PATTERN = r"^([-+]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+))([KMGTPE]i|[numkMGTPE]|[eE][-+]?[0-9]{1,2})?$"

_DECIMAL = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_DECIMAL_SUFFIXES = {exponent: suffix for suffix, exponent in _DECIMAL.items()}
_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_LONGEST_TEXT = 64


def parse_quantity(value: str | float) -> Fraction:
    """The amount, rounded away from zero to nine decimals as Kubernetes does. Raises ValueError."""
    return _parse(_text(value))[0]


def canonical(value: str | float) -> str:
    """The spelling that the API server prints: 0.5 is "500m" and "1024Mi" is "1Gi". Raises ValueError."""
    amount, suffix = _parse(_text(value))
    if not amount:
        return "0"
    if suffix.endswith("i") and amount.denominator == 1 and abs(amount) >= 1024:
        return format_binary(amount.numerator)
    return format_decimal(amount, scientific=suffix not in _DECIMAL and suffix not in _BINARY)


def format_binary(amount: int) -> str:
    """With the largest of Ki, Mi, Gi and so on that loses nothing."""
    power = 0
    while amount and amount % 1024 == 0 and power < len(_BINARY) - 1:
        amount, power = amount // 1024, power + 1
    return f"{amount}{_BINARY[power]}"


def format_decimal(amount: Fraction, *, scientific: bool = False) -> str:
    """With the largest of m, k, M and so on that loses nothing."""
    digits, exponent = int(amount * 10**9), -9
    if not digits:
        return "0"
    while digits % 1000 == 0 and (scientific or exponent < _DECIMAL["E"]):
        digits, exponent = digits // 1000, exponent + 3
    return f"{digits}e{exponent}" if scientific and exponent else f"{digits}{_DECIMAL_SUFFIXES[exponent]}"


def _text(value: str | float) -> str:
    # Go's JSON encoder, which a number passes on its way to the server, writes these without an exponent.
    if isinstance(value, float) and 1e-6 <= abs(value) < 1e21 and "e" in repr(value):
        return f"{value:.15f}"
    return str(value)


@lru_cache(maxsize=4096)
def _parse(text: str) -> tuple[Fraction, str]:
    match = re.fullmatch(PATTERN, text) if len(text) <= _LONGEST_TEXT else None
    if not match:
        raise ValueError(f'{text[:_LONGEST_TEXT]!r} is not a quantity such as "500m", "2" or "16Gi"')
    number, suffix = Fraction(match[1]), match[2] or ""
    if suffix.endswith("i"):
        size = min(abs(number) * 1024 ** _BINARY.index(suffix), Fraction(2**63 - 1))
    else:
        size = abs(number) * Fraction(10) ** (_DECIMAL[suffix] if suffix in _DECIMAL else int(suffix[1:]))
    rounded = Fraction(math.ceil(size * 10**9), 10**9)
    return (-rounded if number < 0 else rounded), suffix
