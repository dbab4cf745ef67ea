"""English words that bear on a value."""

import re

_ONES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"

NUMBER_WORDS = {word: value for value, word in enumerate(_ONES.split())}
NUMBER_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
NUMBER_WORD = rf"(?:{'|'.join(NUMBER_WORDS)})\b"
SCALE_WORDS = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
PART_WORDS = {"half": 2, "halve": 2, "third": 3, "quarter": 4, "fourth": 4, "fifth": 5, "sixth": 6}
PART_WORDS |= {"seventh": 7, "eighth": 8, "ninth": 9, "tenth": 10}
# Before a number they make it a bound or a likeness, but `The larger root is 5` states a value.
RELATING_WORD = re.compile(
    r"(?:great|larg|bigg|small|high|low)er|exceeds?|divides|like|within"
    r"|beyond|besides|excluding|without|least|most|fewer|less|more|over|under|above|below|between"
    r"|up|near|close|radius|roots?"
)
# Words that change, doubt or deny a value. None is ever taken for a unit or for idle prose.
LOADED_WORD = re.compile(
    rf"(?:{'|'.join([*NUMBER_WORDS, *SCALE_WORDS])}|\w*illion|dozen|lakh|crore|gross|half|halve"
    r"|third|fifth|eighth|ninth|twelfth|\w+tieth|double|twice|thrice|triple|factorial"
    r"|reciprocal|inverse|opposite|negative)(?:th)?s?|squared|cubed|not?|never|\w+n't|cannot"
    r"|n?or|n?either|maybe|perhaps|possibly|probably|likely|might|may|could|guess(?:es)?|unsure"
    r"|unlikely|doubt|suppose|assum(?:e|ing)"
    r"|if|unless|but|except|than|plus"
    r"|minus|about|around|roughly|approx\w*|nearly|almost|ish|wrong|incorrect|false"
    r"|(?:up|down|on)wards|sometimes|thereabouts|[a-z]?(?:cos|sin|tan|log)"
)
