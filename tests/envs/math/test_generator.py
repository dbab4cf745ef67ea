"""Each gold is checked from the question's text alone, by other means than made it."""

import hashlib
import math
import re
from fractions import Fraction
from itertools import combinations

import pytest

from envs.math.generator import Generated
from envs.math.grader import is_correct

SOURCE = Generated()
KINDS = [(family, level) for family, levels in SOURCE.kinds().items() for level in levels]


def value(latex, **variables):
    """By Python's own arithmetic, on text that the generator wrote."""
    text = re.sub(r"\\frac\{(\d+)\}\{(\d+)\}", r"(\1/\2)", latex)
    for old, new in {r"\times": "*", r"\div": "/", "^": "**", r"\left": "", r"\right": ""}.items():
        text = text.replace(old, new)
    text = re.sub(r"(\d+)", r"Fraction(\1)", re.sub(r"(\d)([xy])", r"\1*\2", text))
    return eval(text, {"Fraction": Fraction, **variables})


def holds(question, **variables):
    equations = re.findall(r"\$([^$=]+)=([^$]+)\$", question)
    return equations and all(value(a, **variables) == value(b, **variables) for a, b in equations)


def chance_of(red, blue, drawn, wanted):
    if drawn == 0 or min(red, blue, wanted) < 0:
        return Fraction(drawn == wanted == 0 and min(red, blue) >= 0)
    after_red = red * chance_of(red - 1, blue, drawn - 1, wanted - 1)
    return (after_red + blue * chance_of(red, blue - 1, drawn - 1, wanted)) / (red + blue)


def ways(count, chosen):
    return sum(1 for _ in combinations(range(count), chosen))


FROM_NUMBERS = {
    ("fractions", 2): lambda top, bottom, whole: Fraction(top, bottom) * whole,
    ("number_theory", 2): lambda a, b: a - a // b * b,
    ("number_theory", 3): math.gcd,
    ("number_theory", 4): lambda n: sum(n % d == 0 for d in range(1, n + 1)),
    ("number_theory", 5): lambda a, n, m: a**n % m,
    ("word_problems", 2): lambda trays, each, gone: sum([each] * trays) - gone,
    ("word_problems", 3): lambda price, off, fee: price - Fraction(price * off, 100) + fee,
    ("word_problems", 4): lambda a, b: 1 / (Fraction(1, a) + Fraction(1, b)),
    ("counting", 4): lambda adults, children, a, c: ways(adults, a) * ways(children, c),
    ("counting", 5): chance_of,
    ("geometry", 3): lambda perimeter, side: (Fraction(perimeter, 2) - side) * side,
}


def is_right(problem):
    question, gold, kind = problem.question, problem.gold, (problem.family, problem.level)
    numbers = [int(number) for number in re.findall(r"-?\d+", question)]
    if kind in FROM_NUMBERS:
        return value(gold) == FROM_NUMBERS[kind](*numbers)
    if kind == ("geometry", 5):
        outside, inside = re.fullmatch(r"(\d*)(?:\\sqrt\{(\d+)\})?", gold).groups()
        outside, inside, (x1, y1, x2, y2) = int(outside or 1), int(inside or 1), numbers
        simplest = all(inside % (d * d) for d in range(2, 20))
        return simplest and outside**2 * inside == (x2 - x1) ** 2 + (y2 - y1) ** 2
    if kind == ("algebra", 5):
        return holds(question, x=value(gold)[0], y=value(gold)[1])
    if kind == ("algebra", 4):
        return len(set(value(gold))) == 2 and all(holds(question, x=x) for x in value(gold))
    if problem.family == "algebra":
        return holds(question, x=value(gold)) and not holds(question, x=value(gold) + 1)
    return value(gold) == value(
        re.fullmatch(r"(?:What is |Compute \$)(.*?)(?:\?|\$\.)", question)[1]
    )


def sample(split, family, level, count):
    problems = SOURCE.select(split, family, level)
    return [problems[index] for index in range(min(count, len(problems)))]


@pytest.mark.parametrize("count", [15, pytest.param(250, marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize(("family", "level"), KINDS)
def test_golds_are_right_and_no_part_of_the_question_is(family, level, count):
    for problem in sample("train", family, level, count) + sample("test", family, level, count):
        question, gold = problem.question, problem.gold
        assert is_right(problem), problem
        assert is_correct(gold, problem.solution, question, worked_out=True)
        for piece in [question, *re.findall(r"\$(.+?)\$", question)]:
            assert piece == gold or not is_correct(gold, piece, question, worked_out=True)


@pytest.mark.parametrize("count", [6000, pytest.param(10**5, marks=pytest.mark.exhaustive)])
def test_no_problem_repeats_and_the_splits_are_disjoint(count):
    questions = [p.question for split in SOURCE.splits for p in sample(split, None, None, count)]
    assert len(set(questions)) == len(questions) >= 12_000


def test_a_level_keeps_to_the_splits_of_the_whole():
    train = {problem.question for problem in SOURCE.select("train", None, 1)}
    test = {problem.question for problem in SOURCE.select("test", "arithmetic", 1)}
    assert (len(train), len(test), len(train | test)) == (204, 52, 256)
    assert all(re.fullmatch(r"What is \d\d? \+ \d\d?\?", question) for question in train | test)


def test_the_first_seeds_cover_every_family():
    assert {problem.family for problem in sample("train", None, None, 60)} == set(SOURCE.kinds())


def test_seeds_keep_their_problems():
    """Stored episodes replay by seed. If this must change, raise the app's version."""
    problems = sample("train", None, None, 300) + sample("test", None, None, 300)
    text = "".join(problem.question + problem.gold for problem in problems)
    assert hashlib.sha256(text.encode()).hexdigest()[:12] == "fa3dd5dcf6f4"
