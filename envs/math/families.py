"""The families of generated problems.

A kind is a function and the values that each of its parameters may take. Different values must
give different questions: that is what keeps a split free of repeats, and the splits apart.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

Made = tuple[str, int | Fraction | str]
"""A question and its answer."""


@dataclass(frozen=True)
class Kind:
    family: str
    level: int
    make: Callable[..., Made]
    parameters: tuple[Sequence[Any], ...]


KINDS: list[Kind] = []


def _kind(family: str, level: int, *parameters: Sequence[Any]) -> Callable[[Any], Any]:
    def register(make: Callable[..., Made]) -> Callable[..., Made]:
        KINDS.append(Kind(family, level, make, parameters))
        return make

    return register


def _span(low: int, high: int) -> range:
    return range(low, high + 1)


def _nonzero(limit: int) -> list[int]:
    return [value for value in _span(-limit, limit) if value]


def _proper(limit: int) -> list[Fraction]:
    pairs = ((top, bottom) for bottom in _span(2, limit) for top in range(1, bottom))
    return [Fraction(*pair) for pair in pairs if math.gcd(*pair) == 1]


def _coprime(limit: int) -> list[tuple[int, int]]:
    return [(part.numerator, part.denominator) for part in _proper(limit)]


def latex(value: int | Fraction | str) -> str:
    if not isinstance(value, Fraction) or value.denominator == 1:
        return str(value)
    return f"{'-' * (value < 0)}\\frac{{{abs(value.numerator)}}}{{{value.denominator}}}"


def _terms(*terms: tuple[int, str]) -> str:
    """(3, "x"), (-1, "y"), (4, "") as 3x - y + 4."""
    text = "".join(
        f" {'-' if factor < 0 else '+'} {abs(factor) if abs(factor) != 1 or not name else ''}{name}"
        for factor, name in terms
        if factor
    )
    return text[3:] if text.startswith(" +") else f"-{text[3:]}"


@_kind("arithmetic", 1, _span(0, 15), _span(0, 15))
def _small_sum(a: int, b: int) -> Made:
    return f"What is {a} + {b}?", a + b


@_kind("arithmetic", 2, _span(16, 99), "+-", _span(10, 99))
def _two_digits(a: int, sign: str, b: int) -> Made:
    return f"What is {a} {sign} {b}?", a + b if sign == "+" else a - b


@_kind("arithmetic", 3, _span(11, 99), _span(3, 19), _span(2, 99))
def _product_and_sum(a: int, b: int, c: int) -> Made:
    return f"Compute ${c} + {a} \\times {b}$.", c + a * b


@_kind("arithmetic", 4, _span(11, 60), _span(11, 60), _span(12, 40), _span(11, 40))
def _brackets(a: int, b: int, c: int, d: int) -> Made:
    return f"Compute $({a} + {b}) \\times {c} - {d}^2$.", (a + b) * c - d * d


@_kind("fractions", 2, _proper(12), _span(2, 40))
def _fraction_of(part: Fraction, times: int) -> Made:
    return f"What is ${latex(part)}$ of {part.denominator * times}?", part.numerator * times


@_kind("fractions", 3, _proper(12), "+-", _proper(12))
def _fraction_sum(a: Fraction, sign: str, b: Fraction) -> Made:
    return f"Compute ${latex(a)} {sign} {latex(b)}$.", a + b if sign == "+" else a - b


@_kind("fractions", 4, _proper(9), _proper(9), _proper(9))
def _fraction_quotient(a: Fraction, b: Fraction, c: Fraction) -> Made:
    return f"Compute $\\left({latex(a)} + {latex(b)}\\right) \\div {latex(c)}$.", (a + b) / c


@_kind("algebra", 2, _span(2, 9), _span(1, 20), _span(1, 12))
def _linear(a: int, b: int, x: int) -> Made:
    return f"Solve ${a}x + {b} = {a * x + b}$ for $x$.", x


@_kind("algebra", 3, _span(6, 14), _nonzero(20), _nonzero(5), _nonzero(20))
def _both_sides(a: int, b: int, c: int, d: int) -> Made:
    left, right = _terms((a, "x"), (b, "")), _terms((c, "x"), (d, ""))
    return f"Solve ${left} = {right}$ for $x$.", Fraction(d - b, a - c)


@_kind("algebra", 4, _span(1, 4), _span(-15, 15), _span(1, 16))
def _quadratic(a: int, low: int, gap: int) -> Made:
    high = low + gap
    left = _terms((a, "x^2"), (-a * (low + high), "x"), (a * low * high, ""))
    return f"Find both solutions of ${left} = 0$, separated by a comma.", f"{low}, {high}"


@_kind("algebra", 5, *[_span(1, 7)] * 4, _nonzero(9), _nonzero(9))
def _system(a: int, b: int, c: int, d: int, x: int, y: int) -> Made:
    first = f"{_terms((a, 'x'), (b, 'y'))} = {a * x + b * y}"
    second = f"{_terms((c, 'x'), (-d, 'y'))} = {c * x - d * y}"
    return f"Find the pair $(x, y)$ for which ${first}$ and ${second}$.", f"({x}, {y})"


@_kind("number_theory", 2, _span(20, 299), _span(3, 12))
def _remainder(a: int, b: int) -> Made:
    return f"What is the remainder when {a} is divided by {b}?", a % b


@_kind("number_theory", 3, _coprime(15), _span(2, 30))
def _common_divisor(pair: tuple[int, int], g: int) -> Made:
    return f"What is the greatest common divisor of {pair[0] * g} and {pair[1] * g}?", g


@_kind("number_theory", 4, _span(100, 2999))
def _divisors(n: int) -> Made:
    count = sum(1 if d * d == n else 2 for d in _span(1, math.isqrt(n)) if n % d == 0)
    return f"How many positive divisors does {n} have?", count


@_kind("number_theory", 5, _span(2, 30), _span(20, 300), (7, 11, 13, 17, 19, 23, 29, 31, 37, 100))
def _modular_power(a: int, n: int, m: int) -> Made:
    return f"What is the remainder when ${a}^{{{n}}}$ is divided by {m}?", pow(a, n, m)


@_kind("word_problems", 2, _span(2, 12), _span(3, 15), _span(1, 5))
def _stock(boxes: int, each: int, broken: int) -> Made:
    question = f"A cafe has {boxes} trays of {each} glasses each. It gives away {broken} of the"
    return f"{question} glasses. How many glasses are left?", boxes * each - broken


@_kind("word_problems", 3, range(20, 601, 20), range(5, 76, 5), _span(2, 12))
def _discount(price: int, off: int, fee: int) -> Made:
    question = f"A desk costs {price} dollars. Its price is cut by {off}%, and delivery adds"
    return f"{question} {fee} dollars. What is the total, in dollars?", price * (
        100 - off
    ) // 100 + fee


@_kind("word_problems", 4, _span(2, 40), _span(1, 40))
def _pumps(fast: int, gap: int) -> Made:
    slow = fast + gap
    question = f"One pump fills a tank in {fast} hours and another in {slow} hours. How many hours"
    return f"{question} do they take together? Give the exact value.", Fraction(
        fast * slow, fast + slow
    )


@_kind("counting", 4, _span(4, 20), _span(4, 20), _span(1, 3), _span(2, 3))
def _committee(adults: int, children: int, a: int, c: int) -> Made:
    question = f"A club has {adults} adults and {children} children. In how many ways can it choose"
    ways = math.comb(adults, a) * math.comb(children, c)
    return f"{question} {a} of the adults and {c} of the children?", ways


@_kind("counting", 5, _span(3, 20), _span(3, 20), _span(3, 5), _span(1, 2))
def _draw(red: int, blue: int, drawn: int, wanted: int) -> Made:
    question = f"A bag holds {red} red and {blue} blue beads, and {drawn} are drawn at random"
    question += (
        f" without replacement. What is the exact probability of drawing exactly {wanted} red?"
    )
    ways = math.comb(red, wanted) * math.comb(blue, drawn - wanted)
    return question, Fraction(ways, math.comb(red + blue, drawn))


@_kind("geometry", 3, _span(2, 40), _span(1, 40))
def _rectangle(width: int, more: int) -> Made:
    question = f"A rectangle has perimeter {4 * width + 2 * more} and one side of length {width}."
    return f"{question} What is its area?", width * (width + more)


@_kind("geometry", 5, _span(-9, 9), _span(-9, 9), _span(1, 12), _nonzero(12))
def _distance(x: int, y: int, across: int, up: int) -> Made:
    square = across**2 + up**2
    outside = max(d for d in _span(1, math.isqrt(square)) if square % (d * d) == 0)
    inside = square // outside**2
    root = outside if inside == 1 else _terms((outside, f"\\sqrt{{{inside}}}"))
    question = (
        f"What is the distance between the points $({x}, {y})$ and $({x + across}, {y + up})$?"
    )
    return f"{question} Give it in simplest radical form.", root
