"""The keywords and limits of the query grammar in docs/search.md. The web page receives them as JSON."""

from sgtool.retrieval.thesaurus import RELATED
from sgtool.retrieval.tokenizer import MINUS
from sgtool.text.inflection import ARTICLES, NUMBER_WORDS

MAX_CLAUSE_WORDS = 32  # between two commas
MAX_QUERY_WORDS = 256
MAX_PHRASE_WORDS = 10  # of one label, predicate or attribute
MAX_NESTING_DEPTH = 8
MAX_ALTERNATIVES = 64
MAX_COUNT = 50

_WITHOUT = ("without", "lacking", "missing", "minus")

KEYWORDS: dict[str, tuple[str, ...]] = {
    "and": ("and", "but", "while", "plus", "&", "+"),
    "or": ("or", "nor", "/", "|"),
    "not": ("not", "never", "neither"),  # before a verb or an attribute
    "no": ("no", "not", "neither"),  # before an object
    "exclusion": ("no", "not", "neither", "nor", "except", "excluding", MINUS, *_WITHOUT),  # before a clause
    "without": _WITHOUT,
    "article": (*sorted(ARTICLES), "other", "either", "both"),
    "auxiliary": ("is", "are", "was", "were", "be", "being", "do", "does", "also", "either", "both"),
    "opening": ("there", "is", "are", "was", "were", "with", "also", "either", "both", "what", "who"),
    "relative": ("that", "which", "who"),
    "pronoun": ("it", "them"),
    "reciprocal": ("each-other",),
    "boundary": (",", ")"),
}

NUMBERS = (
    {word: value for value, word in enumerate(NUMBER_WORDS)}
    | {
        word: value
        for value, word in enumerate(
            (
                "eleven",
                "twelve",
                "thirteen",
                "fourteen",
                "fifteen",
                "sixteen",
                "seventeen",
                "eighteen",
                "nineteen",
            ),
            start=11,
        )
    }
    | {"twenty": 20}
)

Bounds = tuple[int | None, int | None]
"""A minimum and a maximum; None is unbounded."""

# The bounds as offsets from the number that the phrase precedes or follows.
COUNT_PREFIXES: dict[str, Bounds] = {
    **dict.fromkeys(("at least", "no fewer than", "no less than", "not less than", ">="), (0, None)),
    **dict.fromkeys(("more than", "over", ">"), (1, None)),
    **dict.fromkeys(("exactly", "precisely", "only", "just", "="), (0, 0)),
    **dict.fromkeys(("at most", "no more than", "not more than", "up to", "<="), (None, 0)),
    **dict.fromkeys(("fewer than", "less than", "<"), (None, -1)),
}
COUNT_SUFFIXES: dict[str, Bounds] = {
    **dict.fromkeys(("or more", "+"), (0, None)),
    **dict.fromkeys(("or fewer", "or less"), (None, 0)),
}
QUANTIFIERS: dict[str, Bounds] = {
    **dict.fromkeys(("a single", "single"), (1, 1)),
    **dict.fromkeys(("at least a", "at least an"), (1, None)),
    **dict.fromkeys(("multiple", "a couple of"), (2, None)),
    **dict.fromkeys(("several", "a few", "a group of", "group of"), (3, None)),
}

# Phrases around a query that request nothing. They are matched against its space-separated words.
REQUEST_PATTERN = r"^(?:please )?(?:show|find|search|list|give|get|look for)(?: me| for)?(?: all)? (?=\S)"
LEAD_IN_PATTERN = (
    r"^(?:(?:all|the|an?|any|some) )*(photo|photograph|picture|image|frame|scene)(s?) "
    r"(?:(of|with|where|in which|showing|containing|having|(?:that|which) (?:have|has|contains?|shows?)) "
    r"|(?:that|which) (?:is|are) "
    r"|(?:(?:that|which) )?(?:do |does )?(not )(?:have|having|contain|containing|show|showing) "
    r"|(?=without |lacking |missing |except |excluding ))"
)
TRAILER_PATTERN = r" in (?:the|this) (?:photo|picture|image|frame|scene)$"
IMAGE_NOUNS = ("photos", "pictures", "images")  # as in "dog photos"

_POSSESSION_KEYS = ("have", "with", "~of", "~on", "~attach to")

# Keys that a predicate of a query matches in addition to its own.
PREDICATE_EXPANSIONS: dict[str, tuple[str, ...]] = {
    "with": (RELATED,),
    "have": _POSSESSION_KEYS,
    "of": ("~have", "contain"),
    "on": ("~wear",),
}
# The same for a wearable object: a person next to a helmet is not with a helmet.
WEARABLE_EXPANSIONS = PREDICATE_EXPANSIONS | {
    "with": (*_POSSESSION_KEYS, "=in"),
    "have": (*_POSSESSION_KEYS, "=in"),
    "wear": ("=in", "~=on"),
}
# The same for an area, such as a street or a bed.
AREA_EXPANSIONS = PREDICATE_EXPANSIONS | {"in": ("on",)}
# After these predicates, a person or animal can continue a list of inanimate objects.
LIST_PREDICATES = ("with", "have", "hold", "carry", "next to", "*")
