"""Rule-based inflection of English nouns and verbs. All inputs and outputs are lowercase."""

import re
from functools import cache, lru_cache


def parse_word_set(text: str) -> frozenset[str]:
    """Return the whitespace-separated words of `text`."""
    return frozenset(text.split())


ARTICLES = parse_word_set("a an the some any another his her its their")
NUMBER_WORDS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
COPULAS = parse_word_set("be is are was were being")
PREPOSITIONS = parse_word_set(
    """aboard about above across adjacent after against along alongside amid among amongst around at atop
    before behind below beneath beside besides between beyond by close down for from in inside into near
    nearby next of off on onto opposite out outside over past through to toward towards under underneath up
    upon with within"""
)
COLORS = parse_word_set(
    """beige black blond blonde blue bronze brown cream cyan gold golden gray green grey khaki magenta maroon
    navy orange pink purple red silver tan teal turquoise violet white yellow"""
)

_NON_VERBS = PREPOSITIONS | parse_word_set(
    "ahead and apart away far left like never no not parallel perpendicular right same similar visible"
)
_IRREGULAR_PLURALS = dict(
    pair.split(":")
    for pair in parse_word_set(
        """person:people child:children foot:feet tooth:teeth goose:geese mouse:mice ox:oxen cactus:cacti
        human:humans german:germans ottoman:ottomans sheep:sheep deer:deer fish:fish shrimp:shrimp moose:moose
        bison:bison salmon:salmon aircraft:aircraft tomato:tomatoes potato:potatoes mango:mangoes
        volcano:volcanoes mosquito:mosquitoes buffalo:buffalo hero:heroes stomach:stomachs"""
    )
)
_IRREGULAR_SINGULARS = {plural: singular for singular, plural in _IRREGULAR_PLURALS.items()}
_SINGULAR_ENDING_IN_S = re.compile(
    r"(ss|(?<!men)us|(?<!sk)(?<!tax)(?<!bikin)is|\b(gas|lens|canvas|atlas|thermos))$"
)
_PLURAL_ENDING_IN_MEN = re.compile("(?<!ra)(?<!speci)(?<!abdo)men$")
_ENDING_WITH_VES_PLURAL = re.compile(
    "(?:(?<=kni)|(?<=wi))fe$|(?:(?<=[ael]l|ea|oa|ar|ie)|(?<=wol)|(?<=hoo))f$"
)
# Each entry is the base form and its irregular forms, of which the past participle is the last.
_IRREGULAR_VERB_ENTRIES = parse_word_set(
    """bend:bent bite:bit:bitten blow:blew:blown break:broke:broken bring:brought build:built buy:bought
    cast:cast catch:caught cut:cut dig:dug do:did:done draw:drew:drawn drink:drank:drunk
    drive:drove:driven eat:ate:eaten fall:fell:fallen feed:fed fight:fought fly:flew:flown give:gave:given
    go:went:gone grow:grew:grown hang:hung have:has:had hide:hid:hidden hit:hit hold:held keep:kept
    kneel:knelt lead:led lie:lay:lays:laying:laid:lain light:lit make:made put:put read:read
    ride:rid:rode:ridden run:ran:run say:said see:saw:seen sell:sold set:set shake:shook:shaken shoot:shot
    show:shown sing:sang:sung sit:seated:sat sleep:slept slide:slid speak:spoke:spoken spread:spread
    stand:stood stick:stuck strike:struck sweep:swept swim:swam:swum swing:swung take:took:taken
    teach:taught throw:threw:thrown wear:wore:worn write:wrote:written"""
)
_IRREGULAR_VERBS = {base: forms for base, *forms in (entry.split(":") for entry in _IRREGULAR_VERB_ENTRIES)}
_IRREGULAR_BASES = {form: base for base, forms in _IRREGULAR_VERBS.items() for form in (base, *forms)}
_IRREGULAR_THIRD_PERSON = {"have": "has", "go": "goes", "do": "does"}


def split_noun(noun: str) -> tuple[str, str, str]:
    """Split a noun phrase around its head, the word that takes the plural: "thin ", "slice", " of pizza"."""
    phrase, separator, complement = noun.partition(" of ")
    modifiers, space, head = phrase.rpartition(" ")
    return modifiers + space, head, separator + complement


def is_plural(word: str) -> bool:
    """Return whether `word` is a plural noun. Invariant nouns such as "sheep" count as singular."""
    if word in _IRREGULAR_PLURALS:
        return False
    if word in _IRREGULAR_SINGULARS or word == "cattle" or _PLURAL_ENDING_IN_MEN.search(word):
        return True
    return len(word) > 2 and word.endswith("s") and not _SINGULAR_ENDING_IN_S.search(word)


def pluralize(word: str) -> str:
    """Return the plural of `word`, or `word` itself if it is plural or does not end in a Latin letter."""
    if word in _IRREGULAR_PLURALS:
        return _IRREGULAR_PLURALS[word]
    if is_plural(word) or not "a" <= word[-1:] <= "z":
        return word
    if word.endswith("man"):
        return word.removesuffix("man") + "men"
    if word.endswith(("f", "fe")) and _ENDING_WITH_VES_PLURAL.search(word):
        return _ENDING_WITH_VES_PLURAL.sub("ves", word)
    return _append_s(word)


@lru_cache(maxsize=1024)
def get_noun_forms(noun: str) -> frozenset[str]:
    """Return the singular and plural of a noun phrase, with every singular that the spelling permits."""
    prefix, head, suffix = split_noun(noun)
    if is_plural(head):
        candidates = {head[:-1], head[:-2], *(head[:-3] + ending for ending in ("y", "f", "fe", "man"))}
        forms = {singular for singular in candidates if head in (pluralize(singular), _append_s(singular))}
        forms.add(_IRREGULAR_SINGULARS.get(head, head))
    else:
        forms = {pluralize(head), _append_s(head)}  # "people" and "persons"
    return frozenset(prefix + form + suffix for form in {head, *forms})


def split_predicate(predicate: str) -> tuple[str, str]:
    """Split a predicate into its main verb ("" if it has none) and the remaining words.

    Leading copulas and trailing articles are dropped: "is sitting on a" gives ("sitting", "on").
    """
    words = predicate.split()
    while len(words) > 1 and (words[0] in COPULAS or words[0] in ARTICLES):
        del words[0]
    while len(words) > 1 and words[-1] in ARTICLES:
        del words[-1]
    first, second, *_ = *words, "", ""
    is_adjective = second == "than" or (second == "of" and not is_past_form(first) and "consist" not in first)
    if is_adjective or first in _NON_VERBS or not re.fullmatch("[a-z-]+", first):
        return "", " ".join(words)
    return first, " ".join(words[1:])


def get_base_form(verb: str) -> str:
    """Return the most probable base form of `verb`."""
    candidates = sorted(_get_base_candidates(verb), key=lambda base: (len(base), base))
    # The shortest is right for watch-es and carr-ies, the longest for use-s and tie-s.
    return candidates[-1] if re.search("((?<![csz])[hsz]|^.i)es$", verb) else candidates[0]


@cache
def get_verb_forms(verb: str) -> frozenset[str]:
    """Return all inflections of `verb`, which may itself be inflected."""
    return frozenset({verb}.union(*map(_inflect_verb, _get_base_candidates(verb))))


def is_past_form(verb: str) -> bool:
    """Return whether `verb` is a past tense or past participle."""
    # "rid" is Visual Genome's lemma of "riding".
    return verb not in _get_base_candidates(verb) and verb != "rid" and not verb.endswith(("s", "ing"))


def get_third_person(base: str) -> str:
    """Return the third person singular of the verb with the base form `base`."""
    return _IRREGULAR_THIRD_PERSON.get(base) or _append_s(base)


def get_past_participle(base: str) -> str:
    """Return the past participle of the verb with the base form `base`."""
    if base in _IRREGULAR_VERBS:
        return _IRREGULAR_VERBS[base][-1]
    return re.sub("(?<=[^aeiou])y$", "i", _double_final_consonant(base)).removesuffix("e") + "ed"


def get_present_participle(base: str) -> str:
    """Return the -ing form of the verb with the base form `base`."""
    return re.sub("(?<=[^eoy])e$", "", re.sub("ie$", "y", _double_final_consonant(base))) + "ing"


@cache
def _get_base_candidates(verb: str) -> set[str]:
    """Return every base form that the spelling permits: "dancing" gives "dance" and "danc"."""
    if verb in _IRREGULAR_BASES:
        return {_IRREGULAR_BASES[verb]}
    match = re.fullmatch("(.*[aeiouy].*?)(ing|(?<!e)ed|(?<![su])s)", verb)
    if not match:
        return {verb}
    stem = match[1]
    stems = stem, stem + "e", stem[:-1], stem[:-1] + "y", stem[:-2] + "y", stem[:-1] + "ie"
    candidates = {base for base in stems if len(base) > 1 and verb in _inflect_verb(base)}
    return candidates & _IRREGULAR_VERBS.keys() or candidates or {verb}


def _inflect_verb(base: str) -> set[str]:
    forms = {base, get_third_person(base), get_present_participle(base), get_past_participle(base)}
    if re.search("[^aeiou][aeiou][lpt]$", base):  # doubling depends on stress: "patrolling", but "pedaling"
        forms |= {base + base[-1] + ending for ending in ("ing", "ed")}
    return forms.union(_IRREGULAR_VERBS.get(base, ()))


def _double_final_consonant(base: str) -> str:
    return base + base[-1] if re.fullmatch("(s?qu|[^aeiou]*)[aeiou][^aeiouwxy]", base) else base


def _append_s(word: str) -> str:
    if word.endswith("y") and word[-2:-1] not in "aeiou":
        return word[:-1] + "ies"
    return word + ("es" if word.endswith(("s", "x", "z", "ch", "sh")) else "s")
