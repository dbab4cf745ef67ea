"""The text around a box that belongs to its claim: `-\\boxed{5}`, `\\boxed{5} million`, `or 6`.

Other prose is left alone. What is found is joined to the box's content, and graded with it.
"""

import re

from envs.math.grader.units import UNIT_SPELLINGS
from envs.math.grader.words import NUMBER_WORD, PART_WORDS, SCALE_WORDS

REACH = 100
"""How many characters on each side of a box are read."""
CLOSING_REACH = 600
"""How many of a reply's last characters are read, if they follow its last box."""

_MARKUP = re.compile(
    r"\\(?:text\w*|mathrm|mbox) ?\{([^{}]*)\}|\\(?:text\w*\{|q?quad|[()\[\],;! $])|[$~]"
    r"|\*\*|\*(?! ?[0-9])"
)
_UNIT = rf"(?:{'|'.join(sorted(UNIT_SPELLINGS - {'in', 'ins', 'am'}))}|(?-i:m)|mph)"
_NUMBER = r"-?(?:[0-9]*\\[dt]?frac[{}0-9]+|[0-9]+(?:[.,/][0-9]+)*)(?:\\?%)?"
_SYMBOL = (
    r"(?:\\(?!boxed|fbox|end)[a-z]++|\\%|(?!a [a-z])[a-z](?![a-z])|[-+*/^_{}=%°√π0-9]|[.,][0-9])"
)
_SYMBOLS = rf"(?: ?(?:{_SYMBOL}|\((?: ?{_SYMBOL})*+ ?\)))*+"
_GUESS = rf"(?:[a-z] ?= ?)?(?=-?(?:[0-9√π]|\\(?:[dt]?frac|sqrt|pi))){_SYMBOLS}"
_OR = r"(?:or|and/or|maybe|perhaps|possibly)"
_FILLER = rf"(?:{_OR}|else|even|rather|just|also|it's|it|is|could|might|may|be|equivalently|simply)"
_FILLERS = rf"(?:[ ,]+{_FILLER}\b)*+[ ,}}]*+"
_ENDS = r"(?= ?(?:[.,;)](?![0-9])|$))"


def _before(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{pattern})\Z", re.IGNORECASE)


def _after(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


# Arithmetic is read as it is written, because `$\boxed{5}$ - 2 were left` is no subtraction.
_OPERATOR = (
    r"(?:[-+/^×÷±]|\*(?= ?[0-9])|(?<= )x(?= [0-9])|\\(?:times|cdot|div|pm|mp|over)(?![a-z]))"
)
_SYMBOLIC = r"(?:π|\\?pi\b|\\(?:sqrt|[dt]?frac)[{}0-9]+)"
_ARITHMETIC_BEFORE = _before(
    rf"[0-9]+(?: ?{_OPERATOR} ?)?|(?<![0-9])0\.|(?<![\w-])[-−]\$?|(?<== )- |(?:±|\\pm) ?"
    r"|(?:\\sqrt|\\[dt]?frac(?:\{[^{}]*\})?|\^)\{|\\(?:log|ln|sin|cos|tan) ?"
)
_ARITHMETIC_AFTER = _after(
    # An operator between two boxes is left hanging, so that the claim has no value.
    rf"(?: ?{_OPERATOR} ?(?:\{{-?\w+\}}|[0-9]+|{_SYMBOLIC}|(?!a )[a-z](?![a-z])|(?=\\f?box))"
    rf"|(?:[.,_]|\\,)?[0-9]+|_\{{[0-9]+\}}|[²³]|(?: |\\,)?{_SYMBOLIC}|[a-z](?![a-z])|\+(?! ?\S))+"
)
_EQUALS = re.compile(r" ?=")

# The rest is read in prose, without the markup.
_DENIED_BEFORE = _before(
    r"(?:(?:\bnot|n't|\bnever|\bcannot)(?: be| equal(?: to)?)?|\\neq?|≠|(?<![\w</])[a-z] ?[<>]"
    r"|\b(?:anything but|(?:other|less|more|greater) than|half of|twice|(?:root|square) of)"
    # "He needs at least" a number of buses names that number.
    r"|(?:^|answer is )(?:at least|at most|over|under)|\bbetween(?: \S+ and)?) ?"
)
_NEGATIVE_BEFORE = _before(r"(?:\bnegative|(?:^|is )minus) ?")
_DENIED_AFTER = _after(
    r" ?(?:is (?:wrong|incorrect|not (?:the|my|right|correct))|or (?:more|less|fewer|so)\b(?! \w)"
    r"|(?:to|plus|minus|times|divided by) [0-9])"
)
_SCALE_AFTER = _after(
    rf"\s*[(-]?((?:{'|'.join(SCALE_WORDS)}|\w+illion|dozen|lakh|crore)(?:th)?s?"
    rf"|(?:{'|'.join(PART_WORDS)})(?<!quarter)s"
    r"|squared|cubed|factorial|and a half)\b"
)
_UNIT_AFTER = _after(
    rf" ?(?:\\?%|(?:square |cubic |sq\.? )?{_UNIT}\b(?![-'])"
    r"(?: ?\^\{?[23]\}?|[²³]| squared| cubed)?"
    rf"(?: ?(?:/|per |an? )(?:{_UNIT}|[sh])\b(?:\^2|²)?)?"
    rf"(?:(?: and)? [1-9][0-9]* {_UNIT}\b)?)"  # 2 hours and 30 minutes
)
_RIVAL_BEFORE = _before(rf"(?<![\w\\])({_GUESS}|{NUMBER_WORD})[ ,]+{_OR}{_FILLERS}")
# `2x = 10, or x =` is a step of the working, where `x = 4 or x =` is another answer.
_OTHER_ROOT_BEFORE = _before(
    rf"(?<![-+*/^\w])(?<![-+*/] )([a-z]) ?= ?({_NUMBER})[ ,]+{_OR}{_FILLERS}\1 ?= ?"
)
_OTHER_ROOT_AFTER = _after(rf",? and ([a-z]) ?= ?({_NUMBER}){_ENDS}")
_RIVAL_AFTER = _after(
    rf"[\s,.;(?]*+{_OR}\b{_FILLERS}({_GUESS}(?: {_UNIT}\b)?|{NUMBER_WORD}{_ENDS})"
)
# These may also open a sentence about something else, so the guess must end it.
_SECOND_THOUGHT = _after(
    rf"[\s,.;(?]*+(?:alternatively|actually|otherwise|(?:but )?it (?:could|might|may))\b"
    rf"{_FILLERS}({_GUESS}){_ENDS}"
)
_SAME_NOUN_AFTER = _after(rf" ?([a-z]+),? {_OR}{_FILLERS}({_NUMBER}) \1\b")
_NUMBER_AFTER = _after(rf" ?(?:(?:=|, |and) ?({_NUMBER}){_ENDS}|\( ?({_NUMBER}) ?\))")
_WORD = re.compile(r" ?\(?[A-Za-z]+\)? ?")
_WORD_BEFORE = _before(rf"([a-z]+)\)?,? {_OR} ?")
_WORD_AFTER = _after(rf",? ?\(?{_OR}\b{_FILLERS}\(?([a-z]+){_ENDS}")
# These are looked for anywhere after the last box.
_ANSWER_AGAIN = re.compile(
    r"(?:####|answer(?::| is:?| (?:could|might|may|should|must)(?: also)? be))\s*+"
    rf"(?:(?:actually|really) )?({_GUESS})(?: {_UNIT})?(?: instead)? ?(?:[.!](?![0-9])|\n|$)",
    re.IGNORECASE,
)
_TAKEN_BACK = re.compile(
    r"\b(?:wait|no|oops|sorry|actually)\W{1,3}(?:(?:that|this)(?:'s| is| was) "
    r"(?:wrong|incorrect|not (?:right|correct))|I made an? (?:\w+ )?(?:mistake|error))",
    re.IGNORECASE,
)


def claim_of(content: str, before: str, after: str) -> str:
    """A box's content, with whatever beside it changes it, denies it or guesses again."""
    prose_before, prose_after = _prose(before), _prose(after)
    if _DENIED_BEFORE.search(prose_before) or _DENIED_AFTER.match(prose_after):
        return f"not {content}"
    lead, tail = _ARITHMETIC_BEFORE.search(before), _ARITHMETIC_AFTER.match(after)
    if (lead or tail) and _EQUALS.match(after, tail.end() if tail else 0):
        return content  # it fills a blank: 3 + \boxed{5} = 8
    claim = _with_arithmetic(lead[0] if lead else "", content, tail[0] if tail else "")
    if _NEGATIVE_BEFORE.search(prose_before):
        claim = f"-({claim})"
    if scale := _SCALE_AFTER.match(prose_after):
        claim = f"{claim} {scale[1]}"
    elif (unit := _UNIT_AFTER.match(prose_after)) and _takes_unit(claim):
        claim = f"{claim} {unit[0].strip()}"
    return " or ".join([claim, *_rivals(content, prose_before, prose_after)])


def afterthoughts(closing: str) -> list[str]:
    """The claims of what follows a reply's last box: it may take that back, or answer again."""
    if len(closing) < len("####5"):
        return []
    prose = _prose(closing[-CLOSING_REACH:])
    return ["(taken back)"] if _TAKEN_BACK.search(prose) else _ANSWER_AGAIN.findall(prose)


def _prose(text: str) -> str:
    return re.sub(r"[^\S\n]+", " ", _MARKUP.sub(lambda found: f" {found[1] or ''} ", text))


def _with_arithmetic(lead: str, content: str, tail: str) -> str:
    lead = "" if lead == content else lead  # 18\boxed{18} only says it twice
    # A digit before a number or a fraction is read with it: 1\boxed{5}, 1\boxed{\frac12}.
    needs_braces = (lead or tail) and not re.fullmatch(r"[0-9.]+|\\[dt]?frac[{}0-9]+", content)
    return f"{lead}{{{content}}}{tail}" if needs_braces else f"{lead}{content}{tail}"


def _takes_unit(claim: str) -> bool:
    return bool(re.search(r"(?:[0-9}π]|\\pi)\Z", claim)) and not re.search(r"\\(?:text|end)", claim)


def _rivals(content: str, before: str, after: str) -> list[str]:
    """Second guesses, or the same answer in other terms: the verdict tells which."""
    found = [
        _RIVAL_BEFORE.search(before),
        _OTHER_ROOT_BEFORE.search(before),
        _RIVAL_AFTER.match(after),
        _SECOND_THOUGHT.match(after),
        _SAME_NOUN_AFTER.match(after),
        _NUMBER_AFTER.match(after),
    ]
    root = _OTHER_ROOT_AFTER.match(after)
    if root and re.search(rf"\b{root[1]} ?=", before[-5:] + content):
        found.append(root)
    if _WORD.fullmatch(_prose(content)):
        found += [_WORD_BEFORE.search(before), _WORD_AFTER.match(after)]
    rivals = (match[match.lastindex or 0] for match in found if match)
    # A brace may close what holds the box.
    return [one.removesuffix("}") if one.count("}") > one.count("{") else one for one in rivals]
