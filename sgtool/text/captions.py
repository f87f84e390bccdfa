"""A scene graph as short English text, such as "Two people ride horses. The first person wears a hat."."""

from collections import defaultdict
from typing import TYPE_CHECKING, NamedTuple

from sgtool.text.noun_phrases import MentionTracker, Noun, create_noun, join_phrases, normalize_case
from sgtool.text.verb_phrases import VerbPhrase, conjugate_predicate

if TYPE_CHECKING:
    from sgtool.structures.scene_graph import SceneGraph

_WEAR_KEY = conjugate_predicate("wear").key
# These predicates join two nouns, but form no sentence with "is": "There is a wheel of a bus".
_LINKING_KEYS = ("and", "for", "from", "of", "to", "with")

_Group = frozenset[int]
"""Indices of objects that have the same noun."""


class _Predication(NamedTuple):
    """A verb with its grammatical objects."""

    verb: VerbPhrase
    object_groups: tuple[_Group, ...]


def describe_graph(graph: "SceneGraph") -> str:
    """Return a caption: the scene tags, then the relations in their order, then the unrelated objects."""
    nouns = _create_nouns(graph)
    mentions = MentionTracker(nouns)
    sentences = [
        _format_sentence(subject_groups, predications, mentions)
        for predications, subject_groups in _plan_sentences(graph, nouns).items()
    ]
    if phrases := [mentions.mention(group) for group in mentions.get_unmentioned_groups()]:
        opening = _format_existential(phrases[0].is_plural) + ("also " if sentences else "")
        sentences.append(opening + join_phrases(phrase.text for phrase in phrases))

    labels = {noun.label.lower() for noun in nouns}
    if tags := [Noun(tag) for tag in dict.fromkeys(normalize_case(graph.tags)) if tag.lower() not in labels]:
        tag_mentions = MentionTracker(tags)
        sentences.insert(0, join_phrases(tag_mentions.mention([index]).text for index in range(len(tags))))
    return " ".join(map(_punctuate_sentence, sentences or ["there are no objects"]))


def _create_nouns(graph: "SceneGraph") -> list[Noun]:
    labels = normalize_case([scene_object.label for scene_object in graph.objects])
    for relation in graph.relations:
        if labels[relation.object] == "glass" and conjugate_predicate(relation.predicate).key == _WEAR_KEY:
            labels[relation.object] = "glasses"  # Visual Genome lemmatizes its labels
    return [
        create_noun(label, scene_object.attributes)
        for label, scene_object in zip(labels, graph.objects, strict=True)
    ]


def _plan_sentences(graph: "SceneGraph", nouns: list[Noun]) -> dict[tuple[_Predication, ...], list[_Group]]:
    """Return, for each sentence, its predications and the groups of subjects that they all apply to."""
    relations = [
        (relation.subject, conjugate_predicate(relation.predicate), relation.object)
        for relation in graph.relations
        if relation.subject != relation.object
    ]
    outfits: dict[int, set[Noun]] = defaultdict(set)
    for subject, verb, target in relations:
        if verb.key == _WEAR_KEY:
            outfits[subject].add(nouns[target])

    # Relations that read the same are merged. Clothing is merged only between subjects with equal outfits,
    # which keeps each outfit in one sentence.
    verbs: dict[str, VerbPhrase] = {}
    merged_pairs: dict[tuple[str, Noun, Noun, frozenset[Noun]], set[tuple[int, int]]] = defaultdict(set)
    for subject, verb, target in relations:
        verbs.setdefault(verb.key, verb)
        outfit = frozenset(outfits[subject] if verb.key == _WEAR_KEY else ())
        merged_pairs[verb.key, nouns[subject], nouns[target], outfit].add((subject, target))

    # A linking predicate needs a sentence of its own; all other verbs of the same subjects share one.
    objects_by_subjects: dict[tuple[_Group, str], dict[str, list[_Group]]] = defaultdict(dict)
    for (key, *_), pairs in merged_pairs.items():
        subjects, targets = map(frozenset, zip(*pairs, strict=True))
        linking_key = key if key in _LINKING_KEYS else ""
        objects_by_subjects[subjects, linking_key].setdefault(key, []).append(targets)

    sentences = defaultdict(list)
    for (subjects, _), objects_by_verb in objects_by_subjects.items():
        predications = (_Predication(verbs[key], tuple(groups)) for key, groups in objects_by_verb.items())
        sentences[tuple(predications)].append(subjects)
    return sentences


def _format_sentence(
    subject_groups: list[_Group], predications: tuple[_Predication, ...], mentions: MentionTracker
) -> str:
    subjects = frozenset().union(*subject_groups)
    is_existential = predications[0].verb.key in _LINKING_KEYS and not any(
        map(mentions.is_mentioned, subjects)
    )
    subject_phrases = [mentions.mention(group) for group in subject_groups]
    is_plural = len(subject_phrases) > 1 or subject_phrases[0].is_plural

    verbs_by_objects = defaultdict(list)  # "holds and reads a book"
    for verb, object_groups in predications:
        if is_existential:
            verbs_by_objects[object_groups].append(verb.key)
        else:
            finite = conjugate_predicate("belong to") if verb.key == "of" else verb
            verbs_by_objects[object_groups].append(finite.plural if is_plural else finite.singular)
    verb_phrases = []
    for object_groups, verb_texts in verbs_by_objects.items():
        is_worn = any(verb.key == _WEAR_KEY and groups == object_groups for verb, groups in predications)
        object_text = join_phrases(mentions.mention(group, subjects, is_worn).text for group in object_groups)
        verb_phrases.append(f"{join_phrases(verb_texts)} {object_text}")

    opening = _format_existential(subject_phrases[0].is_plural) if is_existential else ""
    return f"{opening}{join_phrases(phrase.text for phrase in subject_phrases)} {join_phrases(verb_phrases)}"


def _format_existential(is_plural: bool) -> str:
    return "there are " if is_plural else "there is "


def _punctuate_sentence(text: str) -> str:
    has_own_capitals = not text.split()[0].islower()  # "iPhones"
    return f"{text if has_own_capitals else text[0].upper() + text[1:]}."
