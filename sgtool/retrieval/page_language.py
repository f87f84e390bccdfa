"""The tables with which the web page parses queries as `sgtool search` does."""

from collections.abc import Iterable

from sgtool.retrieval import grammar, tokenizer
from sgtool.retrieval.lexicon import ANONYMOUS_WORDS, CATEGORIES, Lexicon
from sgtool.retrieval.suggestions import MAX_REPAIR_ATTEMPTS, MIN_BUILTIN_SIMILARITY, MIN_SIMILARITY
from sgtool.retrieval.thesaurus import (
    ACTIVE_VERBS,
    INTRANSITIVE_VERBS,
    KINDS,
    TAG_PREDICATE,
    Kind,
    get_name_keys,
    load_thesaurus,
)
from sgtool.structures.scene_graph import SceneGraph
from sgtool.text.inflection import ARTICLES, PREPOSITIONS


def build_page_language(graphs: Iterable[SceneGraph]) -> dict[str, object]:
    """Return the JSON-serializable argument of `createQueryEngine` for a page that shows `graphs`."""
    lexicon = Lexicon()
    for graph in graphs:
        lexicon.add_graph(graph)
    predicates = load_thesaurus("predicate")
    return {
        "vocabulary": {kind: _export_vocabulary(kind, lexicon) for kind in KINDS},
        "verbs": sorted(predicates.verbs.items()),
        "particles": sorted(predicates.particles.items()),
        "tagPredicateKeys": sorted(get_name_keys("predicate", TAG_PREDICATE)),
        "grammar": {name: value for name, value in vars(grammar).items() if _is_exported(name)}
        | {
            "REWRITES": tokenizer.REWRITES,
            "TOKEN_PATTERN": tokenizer.TOKEN_PATTERN,
            "ARTICLES": sorted(ARTICLES),
            "PREPOSITIONS": sorted(PREPOSITIONS),
            "INTRANSITIVE_VERBS": sorted(INTRANSITIVE_VERBS),
            "ACTIVE_VERBS": sorted(ACTIVE_VERBS),
            "ANONYMOUS_WORDS": ANONYMOUS_WORDS,
            "MIN_SIMILARITY": MIN_SIMILARITY,
            "MIN_BUILTIN_SIMILARITY": MIN_BUILTIN_SIMILARITY,
            "MAX_REPAIR_ATTEMPTS": MAX_REPAIR_ATTEMPTS,
        },
    }


def _is_exported(name: str) -> bool:
    return name.isupper() and not name.startswith("_") and name != "ARTICLES"


def _export_vocabulary(kind: Kind, lexicon: Lexicon) -> dict[str, object]:
    thesaurus = load_thesaurus(kind)
    concepts: dict[str, dict[str, list[str]]] = {}
    for spelling, entry in sorted(thesaurus.entries.items()):
        concepts.setdefault(entry.concept, {}).setdefault(entry.phrase, []).append(spelling)
    return {
        # [concept, broader concepts, categories, {phrase: spellings}]
        "concepts": [
            (
                concept,
                thesaurus.get_broader_concepts(concept),
                [key for key in thesaurus.get_ancestors(concept) if key in CATEGORIES],
                phrases,
            )
            for concept, phrases in concepts.items()
        ],
        "names": [(name, sorted(get_name_keys(kind, name))) for name in sorted(lexicon.names[kind])],
    }
