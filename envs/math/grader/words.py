"""English words that bear on a value."""

import re

_ONES = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"

NUMBER_WORDS = {word: value for value, word in enumerate(_ONES.split())}
NUMBER_WORDS |= {word: 10 * value for value, word in enumerate(_TENS.split(), 2)}
SCALE_WORDS = {"hundred": 2, "thousand": 3, "million": 6, "billion": 9, "trillion": 12}
# Words that change, doubt or deny a value. None is ever taken for a unit or for idle prose.
LOADED_WORD = re.compile(
    rf"(?:{'|'.join([*NUMBER_WORDS, *SCALE_WORDS])}|\w*illion|dozen|lakh|crore|gross|half|halve"
    r"|third|fifth|eighth|ninth|twelfth|\w+tieth|double|twice|thrice|triple|root|factorial"
    r"|reciprocal|inverse|opposite|negative)(?:th)?s?|squared|cubed|not?|never|\w+n't|cannot"
    r"|n?or|n?either|maybe|perhaps|possibly|probably|likely|might|may|could|guess(?:es)?|unsure"
    r"|if|unless|but|except|than|less|more|fewer|least|most|over|under|above|below|between|plus"
    r"|minus|about|around|roughly|approx\w*|nearly|almost|near|close|up|ish|wrong|incorrect|false"
    r"|(?:up|down|on)wards|sometimes|thereabouts|radius|[a-z]?(?:cos|sin|tan|log)"
)
