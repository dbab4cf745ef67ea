"""One answer that is given again in other terms: `5/2 (2.5)`, `1/3, or about 0.33`."""

import re
from contextlib import suppress
from fractions import Fraction

from envs.math.grader import form
from envs.math.grader.expression import Node, Unreadable, number, parse
from envs.math.grader.quantities import Quantities
from envs.math.grader.units import DIMENSION_OF, SIZES, Unit, units_agree

MAX_RESTATEMENTS = 3

_AGAIN = r"(?:or(?: equivalently| simply)?|i\.e\.|that is|which (?:is|equals)|equivalently)"
_BETWEEN = re.compile(rf",? {_AGAIN},? | ?= ?(?=[-0-9.]+\.\.\.$)")
# With no space before it, a bracket is a factor unless it opens with = or a decimal.
_GAP = r"(?: |(?<=[0-9}])(?=\(=|\([0-9]*\.))"
_ASIDE = re.compile(rf"(.+?){_GAP}[(\[] ?(?:{_AGAIN},? |= ?)?((?:[^()]|\([^()]*\))+)[)\]]")
_NUMERAL = r"-?(?:[0-9./]+|\\frac[{}0-9]+)"
_TWO_NUMERALS = re.compile(rf"{_NUMERAL} [(\[] ?{_NUMERAL} ?[)\]]")
_ROUGHLY = re.compile(r"(?:about|around|roughly|approximately|approx\.?|≈) ?")
_DECIMAL = re.compile(r"¤?(-?[0-9]+(?:\.([0-9]+))?)(?:\.\.\.)?([ a-z°%]*)")


def restatements_in(text: str) -> list[str]:
    """The answer and then each restatement of it. Empty if it is given only once."""
    aside = _ASIDE.fullmatch(text)
    parts = [*_BETWEEN.split(aside[1]), aside[2]] if aside else _BETWEEN.split(text)
    return [part.strip() for part in parts] if 1 < len(parts) <= 1 + MAX_RESTATEMENTS else []


def is_two_numerals(text: str) -> bool:
    """`5/2 (2.5)` is never meant as a product."""
    return bool(_TWO_NUMERALS.fullmatch(text))


def restates(quantities: Quantities, answer: str, again: str) -> bool:
    """Whether `again` is the quantity `answer` in another form or unit, or a rounding of it."""
    answer, roughly = answer.rpartition("=")[2].strip(), _ROUGHLY.match(again)
    if roughly or again.endswith("..."):
        return rounds_to(quantities, answer, again[roughly.end() :] if roughly else again)
    with suppress(Unreadable):
        (tree, unit), (other, other_unit) = quantities.read(answer), quantities.read(again)
        if quantities.same_tree(_converted(tree, unit, other_unit), other, any_form=True):
            return True
        # Unless it says so, only a close decimal of what is not one is a rounding: 1/3 (0.33).
        is_close = re.match(r"¤?-?(?:[1-9][0-9]*\.[0-9]|0\.0*[1-9][0-9])", again)
        return bool(is_close) and tree.kind != "number" and rounds_to(quantities, answer, again)
    return False


def changes_unit(quantities: Quantities, answer: str, again: str) -> bool:
    """A gold with no unit fits both `2 hours` and `2 minutes`, but they do not fit each other."""
    with suppress(Unreadable):
        first, second = (quantities.read(one.rpartition("=")[2].strip()) for one in (answer, again))
        return not units_agree(first[1], second[1])
    return False


def rounds_to(quantities: Quantities, exact: str, rounded: str) -> bool:
    """To the nearest, or cut short."""
    if not (digits := _DECIMAL.fullmatch(rounded)):
        return False
    with suppress(Unreadable):
        (tree, unit), (one, rounded_unit) = quantities.read(exact), quantities.read(f"1{digits[3]}")
        if form.variables(tree) or one != number(1):
            return False
        calculator = quantities.calculator
        value = calculator.inexact(calculator.value(_converted(tree, unit, rounded_unit)))
        shown = calculator.inexact(Fraction(digits[1]))
        error = abs(value - shown) * 10 ** len(digits[2] or "")
        return bool(error < (0.999 if abs(shown) < abs(value) else 0.501))
    return False


def _converted(tree: Node, unit: Unit, to: Unit) -> Node:
    """The same quantity in another unit. A bare number may be a share, or radians."""
    names = [one[0][0] if one else "" for one in (unit, to)]
    dimensions = {DIMENSION_OF.get(name) for name in names if name}
    if names[0] == names[1] or not (all(names) or dimensions <= {"share", "angle"}):
        return tree
    if len(dimensions) > 1 or not all(name in SIZES for name in names if name):
        raise Unreadable("no conversion")
    size, other_size = (SIZES.get(name, "1") for name in names)
    return Node("product", (tree, parse(f"({size})/({other_size})")))
