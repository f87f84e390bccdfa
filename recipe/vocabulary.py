"""The default model's vocabulary, and the mapping from each dataset's names to it."""

from pathlib import Path

from sgtool.models import config

RECIPE_DIRECTORY = Path(__file__).parent
COLORS = ("black", "gray", "white", "red", "orange", "yellow", "green", "blue", "purple", "pink", "brown")
ATTRIBUTES = {name: name for name in (*COLORS, "striped", "plaid", "wooden", "metal", "stone", "brick")} | {
    "grey": "gray", "silver": "gray", "tan": "brown", "navy": "blue", "wood": "wooden", "flannel": "plaid",
}  # fmt: skip


def _read_table(file_name, separator=", "):
    """Read lines of the form `key: value, value` into a dictionary of lists."""
    lines = (RECIPE_DIRECTORY / file_name).read_text().splitlines()
    rows = (line.partition(": ") for line in lines if not line.startswith("#"))
    return {key: values.split(separator) if values else [] for key, _, values in rows}


def _invert_table(table):
    return {value: key for key, values in table.items() for value in values}


_LABEL_TABLE, _PREDICATE_TABLE = _read_table("labels.txt"), _read_table("predicates.txt")
LABELS = sorted(_LABEL_TABLE)
LABEL_INDICES = {label: index for index, label in enumerate(LABELS)}
LABEL_ALIASES, PREDICATE_ALIASES = _invert_table(_LABEL_TABLE), _invert_table(_PREDICATE_TABLE)
PARENTS = _invert_table(_read_table("parents.txt"))
TAG_PROMPTS = _read_table("tags.txt", separator="; ")
_FILE_ORDER = list(_LABEL_TABLE)
CLOTHES = set(_FILE_ORDER[_FILE_ORDER.index("shirt") : _FILE_ORDER.index("collar")])
_LABEL_NAMES = LABEL_ALIASES | {label: label for label in LABELS}
_PREDICATE_NAMES = PREDICATE_ALIASES | {predicate: predicate for predicate in _PREDICATE_TABLE}


def list_ancestors(label):
    """Return the parent of `label`, its parent, and so on."""
    return config.list_ancestors(PARENTS, label)


def normalize_label(name):
    """Return the label for a dataset's class name, or None."""
    name = name.strip().lower()
    candidates = (name, name.removesuffix("s"), name.removesuffix("es"))
    return next(filter(None, map(_LABEL_NAMES.get, candidates)), None)


def find_phrase_label(phrase):
    """Return the label that a noun phrase ends with, or None: "a yellow hard hat" is a helmet."""
    words = phrase.lower().replace("-", " ").split()
    return normalize_label(" ".join(words[-2:])) or normalize_label(" ".join(words[-1:]))


def normalize_predicate(phrase, subject_label, object_label):
    """Return the predicate for a phrase such as "sitting on a" between these labels, or None."""
    verb, *particles = [word for word in phrase.lower().split() if word != "a"] or [""]
    stem = verb.removesuffix("ing").removesuffix("ed")
    forms = [verb, *([stem + "e", stem, stem[:-1]] if stem != verb else []), verb.removesuffix("s")]
    name = next(filter(None, (_PREDICATE_NAMES.get(" ".join([form, *particles])) for form in forms)), None)
    if subject_label != "person":
        return name
    if object_label in CLOTHES and (name in ("in", "has") or phrase == "with"):
        return "wear"
    is_riding = name in ("on", "stand on", "ski on", "surf on", "skate on") or verb in (
        "skateboard",
        "snowboard",
    )
    return "ride" if is_riding and object_label in ("skis", "snowboard", "skateboard", "surfboard") else name
