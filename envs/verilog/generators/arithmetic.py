"""Arithmetic on two numbers: one operation, an operation with flags, or a small ALU."""

import itertools
import random
from collections.abc import Iterator
from functools import partial

from envs.verilog.generators.circuit import Circuit, Vector, case, corners, table

# Each in words, and as an expression.
_OPERATIONS = (
    ("a plus b", "a + b"),
    ("a minus b", "a - b"),
    ("b minus a", "b - a"),
    ("a plus {k}", "a + {k}"),
    ("b minus {k}", "b - {k}"),
    ("a times {m}, plus b", "a * {m} + b"),
    ("the larger of a and b", "a > b ? a : b"),
    ("the smaller of a and b", "a < b ? a : b"),
    ("the absolute difference of a and b", "a > b ? a - b : b - a"),
    ("the mean of a and b, rounded down", "({{2'b0, a}} + b) >> 1"),
    (
        "a plus b, or {top} if the sum is larger than that",
        "{{2'b0, a}} + b > {top} ? {top} : a + b",
    ),
    ("a minus b, or 0 if b is larger than a", "b > a ? 0 : a - b"),
)
_BITWISE = (
    ("the bitwise AND of a and b", "a & b"),
    ("the bitwise XOR of a and b", "a ^ b"),
    ("the bitwise NOR of a and b", "~(a | b)"),
    ("a shifted left by b[1:0] places, with zeros shifted in", "a << b[1:0]"),
    ("a shifted right by b[1:0] places, keeping its sign bit", "$signed(a) >>> b[1:0]"),
    ("1 if a is less than b in two's complement, else 0", "$signed(a) < $signed(b)"),
)
_SIGNED_SUMS = (("a plus b", "{a} + {b}"), ("a minus b", "{a} - {b}"), ("b minus a", "{b} - {a}"))
_FLAGS = (
    ("negative", "the exact result is below 0", "exact < 0"),
    ("zero", "y is 0", "y == 0"),
    ("parity", "y has an odd number of 1 bits", "^y"),
)


def draw(rng: random.Random, level: int) -> Circuit:
    width = rng.randint(4, 16)
    return (_single, _with_flags, _alu)[level - 1](rng, width)


def _filled(rng: random.Random, width: int, operation: tuple[str, str]) -> tuple[str, str]:
    values = {"k": rng.randrange(1, 2**width), "m": rng.randint(2, 9), "top": 2**width - 1}
    return operation[0].format(**values), operation[1].format(**values)


def _single(rng: random.Random, width: int) -> Circuit:
    words, expression = _filled(rng, width, rng.choice(_OPERATIONS))
    text = (
        f"The circuit is combinational, and a and b are unsigned. y is {words}. "
        f"Work it out exactly, then keep the low {width} bits."
    )
    body = f"assign y = {expression};"
    return Circuit(
        {"a": width, "b": width}, {"y": width}, text, body, directed=partial(_edges, width)
    )


def _with_flags(rng: random.Random, width: int) -> Circuit:
    words, expression = rng.choice(_SIGNED_SUMS)
    signed, saturates, carries = (rng.random() < 0.5 for _ in range(3))
    low, high = (-(2 ** (width - 1)), 2 ** (width - 1) - 1) if signed else (0, 2**width - 1)
    number = "$signed({})" if signed else "$signed({{1'b0, {}}})"
    exact = expression.format(a=number.format("a"), b=number.format("b"))
    if carries:
        words += ", plus cin (0 or 1)"
        exact += " + $signed({1'b0, cin})"
    outside = "y is the nearer end of that range" if saturates else f"y is its low {width} bits"
    can_be_negative = signed or " - " in expression
    flag, meaning, test = rng.choice(_FLAGS if can_be_negative else _FLAGS[1:])
    kind = "signed (two's complement)" if signed else "unsigned"
    text = (
        f"The circuit is combinational. a, b and y are {kind}. The exact result is {words}. "
        f"If it lies between {low} and {high} inclusive, y is that result and overflow is 0. "
        f"Otherwise {outside} and overflow is 1. {flag} is 1 exactly when {meaning}."
    )
    result = f"exact < {low} ? {low} : exact > {high} ? {high} : exact" if saturates else "exact"
    body = (
        f"wire signed [{width + 2}:0] exact = {exact};\n"
        f"assign overflow = exact < {low} || exact > {high};\n"
        f"assign y = {result};\nassign {flag} = {test};"
    )
    inputs = {"a": width, "b": width} | ({"cin": 1} if carries else {})
    outputs = {"y": width, "overflow": 1, flag: 1}
    directed = partial(_edges, width, also=("cin", 2) if carries else None)
    return Circuit(inputs, outputs, text, body, directed=directed)


def _alu(rng: random.Random, width: int) -> Circuit:
    count = rng.randint(5, 7)
    drawn = rng.sample(_OPERATIONS, 3) + rng.sample(_BITWISE, count - 3)
    rng.shuffle(drawn)
    codes = sorted(rng.sample(range(8), count))
    rows = [(code, *_filled(rng, width, one)) for code, one in zip(codes, drawn, strict=True)]
    text = (
        "The circuit is a combinational ALU. a and b are unsigned unless the table says otherwise. "
        f"Work out the result exactly, then keep its low {width} bits as y.\n\n"
        f"{table(['op', 'result'], (row[:2] for row in rows))}\n\n"
        "For any other op, y is 0. zero is 1 exactly when y is 0."
    )
    arms = [(code, f"y = {expression}") for code, _, expression in rows]
    body = f"{case('op', [*arms, ('default', 'y = 0')])}\nassign zero = y == 0;"
    inputs = {"a": width, "b": width, "op": 3}
    directed = partial(_edges, width, also=("op", 8))
    return Circuit(inputs, {"y": width, "zero": 1}, text, body, directed=directed)


def _edges(width: int, rng: random.Random, also: tuple[str, int] | None = None) -> Iterator[Vector]:
    """Pairs of corners, and pairs whose sum or difference is at a corner."""
    pairs = list(itertools.product(corners(width), repeat=2))
    for corner in corners(width):
        a = rng.getrandbits(width)
        pairs += [(a, (corner - a) % 2**width), (a, (a - corner) % 2**width)]
    extras = [{also[0]: value} for value in range(also[1])] if also else [{}]
    return ({"a": a, "b": b, **extra} for a, b in pairs for extra in extras)
