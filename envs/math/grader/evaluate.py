"""The value of a tree: an exact fraction where there is one, else 400 digits.

Sizes are checked before the work is done, and one `Calculator` has a budget for a whole verdict.
"""

import math
import threading
import zlib
from collections.abc import Iterator
from fractions import Fraction
from itertools import chain
from typing import Any

import mpmath

from envs.math.grader.expression import Node, Unreadable

DIGITS = 400
EQUAL_BITS = 1200
"""Inexact values are equal when they agree this far: about 360 digits."""
MAX_BITS = 20_000
"""Of any numerator or denominator: about 6,000 digits."""
MAX_WORK = 400_000
"""In bits handled. Every step costs `_STEP`, and a 400-digit function `_FUNCTION`."""
POINTS = 4

_STEP, _FUNCTION = 150, 12_000
_MAX_FACTORIAL = 2100
_MAX_ANGLE_BITS = 64
# Where each point puts the variables: small, large, negative, and of both signs.
_RANGES = ((0.3, 0.9), (11, 29), (-9, -2), (-7, 7))
_TOO_FINE = "finer than the working precision"
_CONTEXTS = threading.local()

Value = Any
"""A Fraction, or a real or complex number of mpmath's."""


class OutOfWork(Exception):
    """Not Unreadable: no other reading of the answer is tried after it."""


def _context() -> Any:
    """One for each thread, since mpmath's functions change their context's precision."""
    if not hasattr(_CONTEXTS, "mp"):
        _CONTEXTS.mp = mpmath.MPContext()
        _CONTEXTS.mp.dps = DIGITS
    return _CONTEXTS.mp


def _variable(name: str, point: int) -> Fraction:
    """The same in every process. The even denominator keeps (-1)^n from passing for 1 or -1."""
    low, high = _RANGES[point]
    share = zlib.crc32(f"{name} {point} {name}".encode()) ** 2 % 1_000_003 / 1_000_003
    return Fraction(int((low + (high - low) * share) * 2**20) | 1, 2**20)


def _bits(value: Fraction) -> int:
    return max(value.numerator.bit_length(), value.denominator.bit_length())


class Calculator:
    def __init__(self, extra_work: int = 0) -> None:
        self.work = -extra_work
        self.point = 0
        self.left_reals = False
        # The items of a list are each compared with all the others. The tree is kept for its id.
        self._known: dict[tuple[int, int], tuple[Node, Value, bool]] = {}

    def spend(self, work: int) -> None:
        self.work += work
        if self.work > MAX_WORK:
            raise OutOfWork

    def equal(self, first: Node, second: Node, *, symbolic: bool) -> bool:
        pairs = self._samples(first, second, POINTS if symbolic else 1)
        pair = next(pairs, None)
        return pair is not None and all(self.same(*both) for both in chain([pair], pairs))

    def proportional(self, first: Node, second: Node) -> bool:
        """Whether `first = 0` and `second = 0` are one equation, apart from a constant factor."""
        pairs = list(self._samples(first, second, POINTS))
        if len(pairs) < 2 or not all(one and other for one, other in pairs):
            return False
        ratios = [self.multiply(one, 1 / other) for one, other in pairs]
        return all(self.same(ratios[0], ratio) for ratio in ratios[1:])

    def _samples(self, first: Node, second: Node, points: int) -> Iterator[tuple[Value, Value]]:
        """Both values at each point. A root or logarithm says nothing about negative points."""
        for point in range(points):
            try:
                (one, one_left), (other, other_left) = (
                    self._at(first, point),
                    self._at(second, point),
                )
            except Unreadable:
                continue
            if point < 2 or not (one_left or other_left):
                yield one, other

    def _at(self, node: Node, point: int) -> tuple[Value, bool]:
        """The value, and whether it took a root or logarithm of a negative number."""
        if (id(node), point) not in self._known:
            self.point, self.left_reals = point, False
            self._known[id(node), point] = node, self.value(node), self.left_reals
        return self._known[id(node), point][1:]

    def same(self, first: Value, second: Value) -> bool:
        if isinstance(first, Fraction) and isinstance(second, Fraction):
            return first == second
        try:
            mp, first, second = _context(), self.inexact(first), self.inexact(second)
        except Unreadable:
            return False
        return bool(first == second or mp.mag(first - second) < mp.mag(first) - EQUAL_BITS)

    def value(self, node: Node) -> Value:
        self.spend(_STEP)
        if node.kind == "number":
            return node.value
        if node.kind == "variable":
            return _variable(node.name, self.point)
        try:
            result = self._apply(node, [self.value(arg) for arg in node.args])
        except (ArithmeticError, ValueError, TypeError):
            raise Unreadable("undefined") from None
        return self._checked(result)

    def _checked(self, value: Value) -> Value:
        if isinstance(value, Fraction):
            self.spend(size := _bits(value))
        else:
            mp = _context()
            self.spend(2 * _STEP)
            if not mp.isfinite(value):
                raise Unreadable("undefined")
            size = max(abs(mp.mag(part)) if part else 0 for part in (value.real, value.imag))
        if size > MAX_BITS:
            raise Unreadable("too large")
        return value

    def _apply(self, node: Node, values: list[Value]) -> Value:
        match node.kind:
            case "constant":
                if node.name == "∞":
                    raise Unreadable("infinity has no arithmetic")
                return +getattr(_context(), {"π": "pi", "e": "e", "i": "j"}[node.name])
            case "negative":
                return -values[0]
            case "inverse":
                return 1 / values[0]
            case "power":
                return self._power(*values)
            case "call":
                return self._call(node.name, values)
        combine = self._add if node.kind == "sum" else self.multiply
        result = values[0]
        for value in values[1:]:
            result = self._checked(combine(result, value))
        return result

    def inexact(self, value: Value) -> Value:
        if not isinstance(value, Fraction):
            return value
        if min(value.numerator.bit_length(), value.denominator.bit_length()) > EQUAL_BITS:
            raise Unreadable(_TOO_FINE)
        return _context().mpf(value.numerator) / value.denominator

    def multiply(self, first: Value, second: Value) -> Value:
        if isinstance(first, Fraction) and isinstance(second, Fraction):
            return first * second
        return self.inexact(first) * self.inexact(second)

    def _add(self, first: Value, second: Value) -> Value:
        if isinstance(first, Fraction) and isinstance(second, Fraction):
            return first + second
        if not (first and second):
            return first or second
        mp, first, second = _context(), self.inexact(first), self.inexact(second)
        sizes = mp.mag(first), mp.mag(second)
        if abs(sizes[0] - sizes[1]) > EQUAL_BITS - 50:
            raise Unreadable(_TOO_FINE)
        total = first + second
        return total if mp.mag(total) > max(sizes) - EQUAL_BITS else Fraction(0)

    def _power(self, base: Value, exponent: Value) -> Value:
        rational = isinstance(exponent, Fraction)
        if not base:
            if not (exponent.real > 0):
                raise Unreadable("undefined")
            return Fraction(0)
        if rational and exponent.denominator == 1 and isinstance(base, Fraction):
            if abs(base) == 1:
                return base ** (exponent.numerator % 2)
            if (_bits(base) - 1) * abs(exponent) > MAX_BITS:
                raise Unreadable("too large")
            return base**exponent.numerator
        mp, base = _context(), self.inexact(base)
        if abs(exponent) * (abs(mp.mag(base)) + 1) > 4 * MAX_BITS:
            raise Unreadable("too large")
        if rational and exponent.denominator == 1:
            self.spend(1000 * exponent.numerator.bit_length())
            return base**exponent.numerator
        negative = not base.imag and base.real < 0
        if rational and exponent.denominator < 100:
            self.spend(1000 * exponent.numerator.bit_length())
            if negative and exponent.denominator % 2:
                return (-self._root(-base.real, exponent.denominator)) ** exponent.numerator
            self.left_reals |= negative
            return self._root(base, exponent.denominator) ** exponent.numerator
        self.left_reals |= negative
        self.spend(2 * _FUNCTION)
        return mp.power(base, self.inexact(exponent))

    def _root(self, base: Value, index: int) -> Value:
        self.spend(2000 if index == 2 else 2 * _FUNCTION)
        return _context().sqrt(base) if index == 2 else _context().root(base, index)

    def _call(self, name: str, values: list[Value]) -> Value:
        value = values[0]
        if name == "abs":
            self.spend(2000)
            return abs(value)
        if name in ("floor", "ceil"):
            return Fraction(getattr(math, name)(self._for_rounding(value)))
        if name == "factorial":
            return self._factorial(value)
        if name == "binom":
            return self._binomial(*values)
        mp, value = _context(), self.inexact(value)
        if name == "degrees":
            return value * mp.pi / 180
        self.spend(_FUNCTION * (4 if value.imag or name.startswith("a") else len(values)))
        if value and abs(mp.mag(value)) > (_MAX_ANGLE_BITS if name[0] != "l" else EQUAL_BITS):
            raise Unreadable("too large")
        if name in ("ln", "log"):
            self.left_reals |= value.real < 0
            return mp.ln(value) / (mp.ln(self.inexact(values[1])) if name == "log" else 1)
        result = getattr(mp, name)(value)
        if name in ("sin", "cos", "tan", "cot", "sec", "csc") and abs(mp.mag(result)) > EQUAL_BITS:
            # What is left of sin π, or of the pole of tan π/2.
            if abs(result) > 1:
                raise Unreadable("undefined")
            return Fraction(0)
        return result

    def _for_rounding(self, value: Value) -> Fraction:
        if isinstance(value, Fraction):
            return value
        mp = _context()
        if value.imag or mp.mag(value) > EQUAL_BITS // 2:
            raise Unreadable("cannot be rounded")
        nearest = Fraction(int(mp.nint(value.real)))
        return nearest if self.same(value, nearest) else int(mp.floor(value.real)) + Fraction(1, 2)

    def _factorial(self, value: Value) -> Value:
        if not isinstance(value, Fraction) or abs(value) > _MAX_FACTORIAL:
            raise Unreadable("too large")
        whole = math.floor(value)
        if value == whole:
            return Fraction(math.factorial(whole))
        if value.denominator < 100 or _bits(value) > 32 or abs(whole) > 100:
            raise Unreadable("not a whole number")
        # A variable's. Any function with x! = x (x-1)! will do, and gamma is slow.
        part = value - whole
        self.spend(_STEP * 4 * abs(whole))
        rising = math.prod(part + k for k in range(min(whole, 0) + 1, max(whole, 0) + 1))
        return (1 + part * part) * Fraction(rising) ** (1 if whole >= 0 else -1)

    def _binomial(self, top: Value, bottom: Value) -> Value:
        if not (isinstance(top, Fraction) and isinstance(bottom, Fraction)):
            raise Unreadable("not a whole number")
        if top.denominator == bottom.denominator == 1:
            if min(bottom, top - bottom) * _bits(top) > MAX_BITS:
                raise Unreadable("too large")
            return Fraction(math.comb(top.numerator, bottom.numerator))
        return self._factorial(top) / (self._factorial(bottom) * self._factorial(top - bottom))
