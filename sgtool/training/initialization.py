"""The networks before their first step: new, or transferred from a base model."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from msgspec.structs import replace
from torch import Tensor, nn

from sgtool.datasets.vocabulary import build_name_index
from sgtool.errors import SgtoolError
from sgtool.models.checkpoint import Checkpoint
from sgtool.models.config import ModelConfig
from sgtool.models.detectors.factory import OPEN_VOCABULARY_HEAD, create_detection_head
from sgtool.models.detectors.heads import DetectionHead
from sgtool.models.detectors.trained_head import TrainedHead
from sgtool.models.relation_heads.base import RelationHead
from sgtool.models.relation_heads.dependencies import FrequencyPrior
from sgtool.models.relation_heads.pair_layers import FrequencyFilter
from sgtool.models.relation_heads.registry import create_relation_head
from sgtool.models.structures import LabelQueries
from sgtool.models.vocabulary import Vocabulary, center_embeddings, embed_texts
from sgtool.models.weights import get_state_arrays, load_state_arrays, load_submodule
from sgtool.structures.scene_graph import normalize_label
from sgtool.training.data import ClassNames, Example, TrainingData, concatenate_relations
from sgtool.training.word_vectors import load_fasttext_vectors

_MAX_FREQUENCY_TABLE_SIZE = 100_000_000  # entries
_NEW_EMBEDDING_WEIGHT = 0.25  # enough to tell a new class from the known ones that it starts from
_FILTER_PRIOR_COUNT = 2  # pseudo-counts of the overall rate of related pairs


class WeightTransfer:
    """Copies a base model's weights to networks with other vocabularies.

    A class that the base model has keeps its weights. A label with a source takes those of the source.
    Any other class starts from a weighted mean of the classes with similar names.

    Args:
        base: The base model.
        source_labels: Maps normalized new labels to labels of `base`; see `renaming.py`.
        replaced_labels: Maps the sources that were removed from the vocabulary to their new names.
    """

    def __init__(
        self,
        base: Checkpoint,
        source_labels: Mapping[str, str] | None = None,
        replaced_labels: Mapping[str, str] | None = None,
    ) -> None:
        self.base, self.source_labels, self.replaced_labels = base, source_labels or {}, replaced_labels or {}

    def find_inherited(self, kind: str, names: Sequence[str]) -> np.ndarray:
        """Return bool [names]: which classes are the base model's, under their old name or a new one."""
        inherited_names = set(build_name_index(getattr(self.base.config, kind)))
        inherited_names.update(self.replaced_labels.values() if kind == "labels" else ())
        return np.array([normalize_label(name) in inherited_names for name in names], bool)

    def create_queries(self, kind: str, names: Sequence[str]) -> LabelQueries:
        """Express `names` through the base model's classes. `kind` is a field of `ClassNames`."""
        if kind == "labels":
            source_names = [self.source_labels.get(normalize_label(name), name) for name in names]
            return Vocabulary.from_checkpoint(self.base).create_queries(source_names)
        base_names = getattr(self.base.config, kind)
        return Vocabulary(base_names, embed_texts(base_names)).create_queries(names)

    def load[M: nn.Module](
        self, module_name: str, create: Callable[[ModelConfig], M], config: ModelConfig
    ) -> M:
        """Return `create(config)` with the weights of the base model's module `module_name`.

        Raises:
            SgtoolError: The base model is damaged.
        """
        base_config = self.base.config
        base_module = load_submodule(create(base_config), self.base, module_name)
        base_arrays = get_state_arrays(base_module)
        arrays = dict(base_arrays)
        for kind in ClassNames._fields:
            base_names, names = getattr(base_config, kind), getattr(config, kind)
            if not base_names or not names or base_names == names:
                continue
            queries = self.create_queries(kind, names)
            weights = queries.label_distribution  # [classes, base classes]
            if isinstance(base_module, TrainedHead):  # as that head treats an unknown label
                weights = weights * queries.familiarity[:, None]
            with torch.device("meta"):  # the class axes are those that grow with one more class
                grown_state = create(replace(base_config, **{kind: [*base_names, ""]})).state_dict()
            for name, base_array in base_arrays.items():
                for axis in np.flatnonzero(np.not_equal(base_array.shape, grown_state[name].shape)):
                    arrays[name] = np.moveaxis(np.tensordot(weights, arrays[name], (1, axis)), 0, axis)
        module = create(config)
        return load_state_arrays(
            module, {name: arrays.get(name, array) for name, array in get_state_arrays(module).items()}
        )


def create_word_embeddings(
    class_names: ClassNames, word_vectors: str | None, base: Checkpoint | None
) -> list[np.ndarray]:
    """Return the relation head's embeddings [classes, size] of the labels and of the predicates.

    Args:
        class_names: The vocabularies.
        word_vectors: A fastText source, or None for the text encoder.
        base: A model whose relation head is kept. Text embeddings stay centered on its classes.
    """
    labels, predicates, _ = class_names
    if word_vectors:
        return np.split(load_fasttext_vectors(word_vectors, [*labels, *predicates]), [len(labels)])
    references = (base.config.labels, base.config.predicates) if base else (labels, predicates)
    return [
        center_embeddings(embed_texts(names), embed_texts(reference))
        for names, reference in zip((labels, predicates), references, strict=True)
    ]


def initialize_relation_head(
    config: ModelConfig,
    word_embeddings: Sequence[np.ndarray],
    examples: Sequence[Example],
    transfer: WeightTransfer | None,
) -> RelationHead:
    """Return the relation head with its word embeddings and frequency tables filled in.

    Raises:
        SgtoolError: A frequency table would be too large, or the base model had other word vectors.
    """
    label_count, predicate_count = len(config.labels), len(config.predicates)
    table_size = label_count**2 * predicate_count
    if config.relations.dependencies == "frequency" and table_size > _MAX_FREQUENCY_TABLE_SIZE:
        raise SgtoolError(
            f"{label_count:,} labels and {predicate_count:,} predicates are too many for a frequency table; "
            "keep the most frequent with sgtool convert, or use the setting dependencies=none"
        )
    if transfer:
        base_config = transfer.base.config
        if (base_config.word_size, base_config.appearance_size) != (config.word_size, config.appearance_size):
            raise SgtoolError(
                f"{transfer.base.path}: was trained on other word vectors or features; "
                "give it the same word_vectors and detector settings"
            )
    head = (
        transfer.load("relations", create_relation_head, config) if transfer else create_relation_head(config)
    )

    buffers = {"labels": head.label_embeddings, "predicates": head.predicate_embeddings}
    for (kind, buffer), embeddings in zip(buffers.items(), word_embeddings, strict=True):
        weights = np.ones(len(embeddings), np.float32)
        if transfer:
            weights *= _NEW_EMBEDDING_WEIGHT * ~transfer.find_inherited(kind, getattr(config, kind))
        buffer.lerp_(torch.from_numpy(embeddings).float(), torch.from_numpy(weights)[:, None])
    for module in head.modules():
        if isinstance(module, FrequencyPrior):
            _count_predicates(module.log_frequency, examples)
        elif isinstance(module, FrequencyFilter):
            _count_related_pairs(module.log_odds, examples)
    return head


def initialize_detection_head(
    config: ModelConfig, transfer: WeightTransfer | None, module_name: str = "detector"
) -> DetectionHead:
    """Return the detection head that is saved as `module_name`, with its labels' text embeddings."""
    if transfer:
        create = (
            _create_open_vocabulary_head if module_name == OPEN_VOCABULARY_HEAD else create_detection_head
        )
        head: DetectionHead = transfer.load(module_name, create, config)
        embeddings = transfer.create_queries("labels", config.labels).embeddings
    else:
        head, embeddings = create_detection_head(config), embed_texts(config.labels)
        if isinstance(head, TrainedHead):
            head.competitors.copy_(torch.from_numpy(embeddings))
    head.get_buffer("queries").copy_(torch.from_numpy(embeddings))
    return head


def find_retained_pairs(data: TrainingData, transfer: WeightTransfer) -> np.ndarray:
    """Return bool [labels, labels]: the pairs of the base model's labels that the data never relates."""
    is_inherited = transfer.find_inherited("labels", data.class_names.labels)
    is_retained = is_inherited[:, None] & is_inherited
    _, labels, relations = concatenate_relations(data.training)
    is_retained[labels[relations[:, 0]], labels[relations[:, 2]]] = False
    return is_retained


def _create_open_vocabulary_head(config: ModelConfig) -> DetectionHead:
    return TrainedHead(len(config.labels), config.competitors)


def _count_predicates(table: Tensor, examples: Sequence[Example]) -> None:
    """Fill [labels, labels, predicates] with log p(predicate | labels), smoothed by p(predicate)."""
    _, labels, relations = concatenate_relations(examples)
    counts = np.zeros(table.shape, np.float32)
    np.add.at(counts, (labels[relations[:, 0]], labels[relations[:, 2]], relations[:, 1]), 1)
    is_observed = counts.any(2)
    counts += (counts.sum((0, 1)) + 1) / (counts.sum() + table.shape[2])
    _fill_table(table, np.log(counts / counts.sum(2, keepdims=True)), is_observed)


def _count_related_pairs(table: Tensor, examples: Sequence[Example]) -> None:
    """Fill [labels, labels] with the log odds that such a pair is related, smoothed by the overall rate."""
    related_counts, pair_counts = np.zeros((2, *table.shape))
    _, labels, relations = concatenate_relations(examples)
    np.add.at(related_counts, tuple(labels[np.unique(relations[:, ::2], axis=0)].T), 1)
    for example in examples:
        np.add.at(pair_counts, (example.labels[:, None], example.labels), 1 - np.eye(len(example.labels)))
    prior = _FILTER_PRIOR_COUNT * related_counts.sum() / max(pair_counts.sum(), 1)
    probabilities = ((related_counts + prior) / (pair_counts + _FILTER_PRIOR_COUNT)).clip(1e-4, 1 - 1e-4)
    _fill_table(table, np.log(probabilities / (1 - probabilities)), pair_counts > 0)


def _fill_table(table: Tensor, values: np.ndarray, is_observed: np.ndarray) -> None:
    """A table from a base model keeps its values for the label pairs that the data lacks."""
    mask = torch.from_numpy(is_observed | (not table.any()))
    table[mask] = torch.from_numpy(values).float()[mask]
