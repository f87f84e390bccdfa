"""Text embeddings of labels and predicates, which let an unknown name be expressed through known ones."""

from collections.abc import Collection, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from sgtool.datasets.vocabulary import build_name_index
from sgtool.errors import SgtoolError, suggest_choices
from sgtool.models.checkpoint import Checkpoint
from sgtool.models.config import OWL_VIT_REVISION
from sgtool.models.structures import LabelQueries
from sgtool.runtime.cache import compute_fingerprint, read_entry, write_entry
from sgtool.structures.scene_graph import normalize_label
from sgtool.text.inflection import get_verb_forms

_SOFTMAX_SCALE = 18.0  # inverse temperature of the distribution over similar labels
_MIN_PREDICATE_SIMILARITY = 0.45  # of a new predicate to the most similar trained one
_FAMILIARITY_RANGE = (0.2, 0.8)  # the cosine similarities at which familiarity is 0 and 1
_CONFUSABLE_SIMILARITY = 0.5  # labels over this cosine similarity compete for the same boxes
_SELF_SIMILARITY_PENALTY = 3.0  # puts a label's similarity to itself below every cosine


class Vocabulary:
    """A model's labels with their text embeddings.

    Args:
        labels: The C label names.
        embeddings: Their unit vectors [C, 512].
        encoder_directory: A directory with OWL-ViT's published weights, to use in place of the hub's.
    """

    def __init__(
        self, labels: Sequence[str], embeddings: np.ndarray, encoder_directory: Path | None = None
    ) -> None:
        self.labels, self.embeddings = list(labels), embeddings
        self.index = build_name_index(labels)
        self._encoder_directory = encoder_directory
        self._embedding_by_name = {name: embeddings[index] for name, index in self.index.items()}
        self._index_with_aliases = dict(self.index)

    @classmethod
    def from_checkpoint(cls, checkpoint: Checkpoint, encoder_directory: Path | None = None) -> Self:
        """Return a model's vocabulary, including its aliases."""
        config = checkpoint.config
        vocabulary = cls(config.labels, checkpoint.get_tensor("detector.queries"), encoder_directory)
        alias_embeddings = checkpoint.get_tensor("aliases") if config.aliases else ()
        for (alias, label), embedding in zip(config.aliases.items(), alias_embeddings, strict=True):
            vocabulary._embedding_by_name.setdefault(alias, embedding)
            vocabulary._index_with_aliases[alias] = vocabulary.index[label]
        return vocabulary

    def __contains__(self, name: str) -> bool:
        """Whether `name` is a label or an alias."""
        return normalize_label(name) in self._index_with_aliases

    def embed(self, names: Sequence[str]) -> np.ndarray:
        """Return unit vectors [N, 512]. The text encoder runs only for names that are not cached."""
        keys = [normalize_label(name) for name in names]
        if new_keys := sorted({key for key in keys if key not in self._embedding_by_name}):
            embeddings = embed_texts(new_keys, self._encoder_directory)
            self._embedding_by_name.update(zip(new_keys, embeddings, strict=True))
        rows = [self._embedding_by_name[key] for key in keys]
        return np.array(rows, np.float32).reshape(-1, self.embeddings.shape[1])

    def embed_centered(self, names: Sequence[str]) -> np.ndarray:
        """Return unit vectors [N, 512] relative to the mean of the labels."""
        return center_embeddings(self.embed(names), self.embeddings)

    def compute_similarity(self, first: Sequence[str], second: Sequence[str]) -> np.ndarray:
        """Return the cosine similarities [len(first), len(second)] of the centered embeddings."""
        return self.embed_centered(first) @ self.embed_centered(second).T

    def compute_label_distribution(self, names: Sequence[str]) -> np.ndarray:
        """Return [N, C] rows that sum to 1: one-hot for a label or alias, else weights of similar labels."""
        distribution = np.zeros((len(names), len(self.labels)), np.float32)
        indices = np.array([self._index_with_aliases.get(normalize_label(name), -1) for name in names], int)
        is_known = indices >= 0
        distribution[is_known, indices[is_known]] = 1
        if unknown_names := [name for name, index in zip(names, indices, strict=True) if index < 0]:
            weights = _apply_softmax(self.compute_similarity(unknown_names, list(self._index_with_aliases)))
            to_labels = np.eye(len(self.labels), dtype=np.float32)[list(self._index_with_aliases.values())]
            distribution[~is_known] = weights @ to_labels
        return distribution

    def create_queries(self, names: Sequence[str], requested: Collection[str] = ()) -> LabelQueries:
        """Return a detection head's input for `names`, of which the caller named those in `requested`."""
        max_similarity = self.compute_similarity(names, self.labels).max(1)
        # The first name stands in if there is no alias, so that the compiled inputs are never empty.
        alias_labels, aliases = zip(*self._select_aliases(names, requested) or [(0, names[0])], strict=True)
        return LabelQueries(
            embeddings=self.embed(names),
            label_distribution=self.compute_label_distribution(names),
            familiarity=np.interp(max_similarity, _FAMILIARITY_RANGE, (0, 1)).astype(np.float32),
            is_requested=np.array([name in requested for name in names], np.float32),
            alias_embeddings=self.embed(aliases),
            alias_labels=np.array(alias_labels, np.int64),
        )

    def _select_aliases(self, names: Sequence[str], requested: Collection[str]) -> list[tuple[int, str]]:
        """Return (index in `names`, alias) for the requested names that have a confusable label.

        OWL-ViT matches a hard hat to "hat" better than to "helmet", and best to the alias "hardhat". An alias
        that is closer to another label, as "jeep" is to "truck", would add false detections.
        """
        selected = []
        for name_index, name in enumerate(names):
            label_index = self.index.get(normalize_label(name))
            if name not in requested or label_index is None:
                continue
            if (self.compute_similarity([name], self.labels) > _CONFUSABLE_SIMILARITY).sum() > 1:
                aliases = [
                    alias
                    for alias, index in self._index_with_aliases.items()
                    if index == label_index and alias not in self.index
                ]
                nearest_labels = self.compute_similarity(aliases, self.labels).argmax(1)
                selected += [
                    (name_index, alias) for alias in compress(aliases, nearest_labels == label_index)
                ]
        return selected

    def compute_substitutes(self) -> np.ndarray:
        """Return [C, C], the distribution that each label would get if it were unknown."""
        similarity = self.compute_similarity(self.labels, self.labels)
        return _apply_softmax(similarity - _SELF_SIMILARITY_PENALTY * np.eye(len(self.labels)))


class PredicateSelection(NamedTuple):
    """The W predicates to predict."""

    names: list[str]
    embeddings: np.ndarray  # [W', word_size] all of the model's predicates, then the new ones
    indices: np.ndarray  # [W] rows of `embeddings`


def center_embeddings(embeddings: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Subtract the mean of `reference` [M, D], shrunk by M / (M + 1), from `embeddings` and normalize."""
    centered = embeddings - reference.sum(0) / (len(reference) + 1)
    return centered / np.linalg.norm(centered, axis=1, keepdims=True).clip(1e-9)


def embed_texts(texts: Sequence[str], encoder_directory: Path | None = None) -> np.ndarray:
    """Return unit vectors [N, 512] from the cache, running OWL-ViT's text encoder for the missing ones.

    Raises:
        SgtoolError: A text is too long, or the text encoder cannot be loaded.
    """
    texts = [normalize_label(text) for text in texts]
    cache_keys = {text: f"words/{compute_fingerprint(OWL_VIT_REVISION, text)}" for text in texts}
    contents = {text: content for text, key in cache_keys.items() if (content := read_entry(key))}
    if missing_texts := [text for text in texts if text not in contents]:
        from sgtool.models.text_encoder import encode_text, load_owl_vit_text_encoder

        embeddings = encode_text(*load_owl_vit_text_encoder(encoder_directory), missing_texts)
        for text, embedding in zip(missing_texts, embeddings, strict=True):
            contents[text] = embedding.tobytes()
            write_entry(cache_keys[text], contents[text])
    return np.stack([np.frombuffer(contents[text], np.float32) for text in texts])


def select_predicates(checkpoint: Checkpoint, requested: Sequence[str] | None) -> PredicateSelection:
    """Return the `requested` predicates, or all of the model's if that is None. Known ones come first.

    Raises:
        SgtoolError: The model accepts no new predicates, or one is dissimilar to all that it was trained on.
    """
    config = checkpoint.config
    index = build_name_index(config.predicates)
    embeddings = checkpoint.get_tensor("relations.predicate_embeddings")
    new_names = [name for name in requested or () if normalize_label(name) not in index]
    if new_names:
        embeddings = np.vstack([embeddings, _embed_new_predicates(checkpoint, new_names, embeddings)])
    known_indices = sorted(index[key] for key in map(normalize_label, requested or index) if key in index)
    return PredicateSelection(
        names=[*(config.predicates[row] for row in known_indices), *new_names],
        embeddings=embeddings,
        indices=np.array([*known_indices, *range(len(config.predicates), len(embeddings))]),
    )


def _embed_new_predicates(checkpoint: Checkpoint, names: Sequence[str], known: np.ndarray) -> np.ndarray:
    config = checkpoint.config
    predicates = [normalize_label(predicate) for predicate in config.predicates]
    if not config.any_predicate:
        hint = suggest_choices(normalize_label(names[0]), predicates)
        raise SgtoolError(f"the model has no predicate {names[0]!r}; {hint}")
    canonical_names = {predicate: predicate for predicate in predicates} | config.predicate_aliases
    texts = [_find_canonical_predicate(name, canonical_names) for name in names]
    embeddings = center_embeddings(embed_texts(texts), embed_texts(config.predicates))
    for name, similarity in zip(names, embeddings @ known.T, strict=True):
        if similarity.max() < _MIN_PREDICATE_SIMILARITY:
            raise SgtoolError(
                f"the model cannot score the predicate {name!r}, which is similar to none that it was "
                f"trained on; train it on examples, or {suggest_choices(normalize_label(name), predicates)}"
            )
    return embeddings


def _find_canonical_predicate(phrase: str, canonical_names: Mapping[str, str]) -> str:
    """Map "sitting on" to "sit on" if that is known: the text encoder embeds a verb's forms far apart."""
    verb, *rest = normalize_label(phrase).split()
    forms = (" ".join([form, *rest]) for form in (verb, *sorted(get_verb_forms(verb))))
    return next((canonical_names[form] for form in forms if form in canonical_names), phrase)


def _apply_softmax(similarity: np.ndarray) -> np.ndarray:
    weights = np.exp(_SOFTMAX_SCALE * similarity)
    return weights / weights.sum(1, keepdims=True)
