"""Durations and quantities."""

import random
from fractions import Fraction

import pytest

from coppice.api.durations import parse_duration
from coppice.api.quantities import canonical, parse_quantity


@pytest.mark.parametrize(
    ("text", "seconds"),
    [("4h0m0s", 14400), ("1m30s", 90), ("1.5ms", 0.0015), (".5s", 0.5), ("0", 0), ("-2s", -2), ("1µs", 1e-6)],
)
def test_durations(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "30", "1d", "1 h", "s", ".s", "1s\n", "1e3s", "\u0663s", "2562048h", "1s" * 999]
)
def test_invalid_durations(text):
    with pytest.raises(ValueError, match="duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("value", "amount", "spelled"),
    [
        (0.5, "1/2", "500m"),
        (1e-05, "1/100000", "10u"),
        (2000, 2000, "2k"),
        ("1024Mi", 2**30, "1Gi"),
        ("1.5Gi", 3 * 2**29, "1536Mi"),
        ("0.1Ki", "512/5", "102400m"),
        ("120e5", 12_000_000, "12e6"),
        ("1E", 10**18, "1E"),
        ("0.1n", "1/1000000000", "1n"),
        ("-0Mi", 0, "0"),
    ],
)
def test_quantities(value, amount, spelled):
    assert (parse_quantity(value), canonical(value)) == (Fraction(amount), spelled)


@pytest.mark.parametrize(
    "value", ["", "1GB", "1K", "1 Gi", "1\n", "1e999999999", "9" * 99, True, float("nan")]
)
def test_invalid_quantities(value):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(value)


async def test_canonical_is_what_the_api_server_prints(kube):
    chance = random.Random(1)
    numbers = ("1", "12", "1000", "1024", "0.5", "0.25", "1536", "0.001", "123456", "1.5")
    suffixes = ("", "m", "k", "M", "G", "Ki", "Mi", "Gi", "e3", "e4", "E2")
    written = [chance.choice(numbers) + chance.choice(suffixes) for _ in range(200)]
    # Limits are rounded to thousandths.
    written = [text for text in written if (parse_quantity(text) * 1000).denominator == 1]
    expected = [canonical(text) for text in written]
    maximums = {f"example.com/r{index}": text for index, text in enumerate([*written, *expected])}
    body = {"metadata": {"name": "a"}, "spec": {"limits": [{"type": "example.com/a", "max": maximums}]}}
    path = "/api/v1/namespaces/default/limitranges"
    stored = (await kube.request("POST", path, query={"dryRun": "All"}, body=body))["spec"]["limits"][0][
        "max"
    ]
    printed = [stored[name] for name in maximums]
    assert printed[len(written) :] == expected
    # The server leaves a few spellings that are not canonical, such as 1.5e4, as they were written.
    respelled = [
        (ours, its) for text, ours, its in zip(written, expected, printed, strict=False) if its != text
    ]
    assert len(respelled) > 50
    assert all(ours == its for ours, its in respelled)
