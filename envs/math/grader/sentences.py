"""The one answer of a short sentence that has no box: `So there are 12 ways`."""

import re
from fractions import Fraction

from envs.math.grader.question import Question
from envs.math.grader.words import LOADED_WORD, RELATING_WORD

_NAME = re.compile(
    r"(?:m? ?\\(?:angle|triangle|overline|vec|hat) ?)?\{?"
    r"(?:(?![πei]\b)[a-zA-Zα-ω]|[A-Z]{2,4}|[A-Za-z][a-z]{3,}(?: [a-z]{3,})*)\}?"
    r"(?:_(?:\w+|\{[\w ,\\]+\}))?'*(?:\^\{-1\})?(?: ?\([^()=]{1,20}\))?"
)
_TOKEN = re.compile(r"[^\s,:]+[,:]?|[,:]")
_LEAD_WORD = re.compile(r"(?:[A-Za-z]{2,}(?:'s)?|I|a)[,:]?|[,:]")
_LINK = re.compile(r"(?:is|are|was|were|be|equals|get|it's|so|thus|therefore|hence)[,:]?|.*:")
_OPERATION = re.compile(r"(?i)\b(?:(?<!total )of|ends in|times|by|from|square|cube|sine|cosine)$")
_PLAIN_OPENING = re.compile(
    r"(?i)(?:(?:so|thus|therefore|hence),? )?(?:(?:the \w+(?: \w+)??|it|\w) is:? |answer: ?)"
)
_NUMBER = re.compile(r"[0-9]+(?:\.[0-9]+)?")
_BEFORE_ROUNDED = re.compile(r"(?:approximately|about|roughly) ")
_LABELLED = re.compile(r"\(([A-E])\) ?+(?!\(?[A-E]\b)(.+)")
_INFERENCE = re.compile(
    r"[,;.]? (?:and )?(?:[Ss]o|[Tt]hus|[Tt]herefore|[Hh]ence|(?:which )?gives|giving),? "
    r"| ?(?:=>|⇒|⟹|\\(?:Rightarrow|implies)) ?"
)
_FUNCTION_WORDS = re.compile(r"(?:sqrt|cbrt|a(?:rc)?(?:sin|cos|tan)|ln|exp|abs|sec|csc|cot)\b")


def stated_answer(text: str, question: Question, *, in_words: bool) -> str | None:
    """What follows the opening words, if none of them doubts, denies or changes it.

    They may repeat the question's own numbers: `The sum of 3 and 4 is 7`. Where the answer is
    itself `in_words`, any of them could be a second guess, so only `The ... is` may open it.
    """
    if " " not in text and ":" not in text:
        return None
    if in_words:
        opening = _PLAIN_OPENING.match(text)
        return text[opening.end() :] if opening and not _is_loaded(opening[0]) else None
    if question.asks_to_round:
        text = _BEFORE_ROUNDED.sub("", text)
    start, only_words = 0, True
    for index, token in enumerate(_TOKEN.finditer(text)):
        word = token[0].rstrip(",:").lower()
        reads_the_sum_aloud = not only_words and word in ("plus", "minus")
        if RELATING_WORD.fullmatch(word):
            only_words = False
        elif not reads_the_sum_aloud and (_is_loaded(word) or _FUNCTION_WORDS.fullmatch(word)):
            break
        elif not _LEAD_WORD.fullmatch(token[0]):
            if not _repeats(word, question):
                break
            only_words = False
        elif _LINK.fullmatch(token[0].lower()):
            start = token.end()
        # One word alone may be a product of letters, and "the square of" is an operation.
        elif only_words and index > 0 and not _OPERATION.search(text, 0, token.end()):
            start = token.end() if token.end() < len(text) else start
    if start == 0:
        return text if question.asks_to_round else None
    return re.sub(r"^(?:equal to|equivalent to|exactly) ", "", text[start:].strip())


def after_label(text: str, question: Question) -> str | None:
    """The 72 of `(C) 72`, unless the question lists something else as its choice C."""
    if not (found := _LABELLED.fullmatch(text)):
        return None
    has_choices = all(question.says(rf"\b{letter}\)") for letter in "abc")
    return found[2] if not has_choices or question.offers(found[1], found[2]) else None


def conclusion(text: str) -> str | None:
    """The `x = 5` of `2x = 10, so x = 5`, if each step is an equation and none settles x."""
    if "=" not in text:
        return None
    *steps, last = _INFERENCE.split(text)
    name = last.partition("=")[0].strip()
    settles = rf"(?:^|[,a-z] ){re.escape(name)} ?= ?[-0-9./]+(?:$|,| [a-z])"
    is_working = all(
        "=" in step and not _is_loaded(step) and not re.search(settles, step) for step in steps
    )
    return last if steps and is_working and is_name(name) else None


def _is_loaded(words: str) -> bool:
    return any(LOADED_WORD.fullmatch(word) for word in words.lower().split())


def _repeats(word: str, question: Question) -> bool:
    """A letter, an operator, or numbers that the question gives."""
    return all(Fraction(number) in question.numbers for number in _NUMBER.findall(word))


def is_name(text: str) -> bool:
    """What may stand before the `=` of an answer: x, a_1, f(x), AB, Area."""
    if text.count("|") == 2:
        text = text.strip("|")
    if not _NAME.fullmatch(text) or _FUNCTION_WORDS.match(text):
        return False
    return not _is_loaded(text)
