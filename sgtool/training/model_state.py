"""The model under training: its config, its networks, and the tensors that training does not change."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from msgspec.structs import replace
from torch import nn

from sgtool.models.checkpoint import Checkpoint, StateArrays, add_prefix
from sgtool.models.config import COMPACT, FASTER_RCNN, OWL_VIT, ModelConfig
from sgtool.models.detectors import LabelRequest, resolve_detector
from sgtool.models.detectors.factory import OPEN_VOCABULARY_HEAD
from sgtool.models.detectors.heads import DetectionHead
from sgtool.models.relation_heads.base import RelationHead
from sgtool.models.training_images import create_image_record
from sgtool.models.vocabulary import embed_texts
from sgtool.models.weights import get_state_arrays
from sgtool.structures.scene_graph import normalize_label
from sgtool.training.data import TrainingData
from sgtool.training.initialization import (
    WeightTransfer,
    create_word_embeddings,
    initialize_detection_head,
    initialize_relation_head,
)
from sgtool.training.rcnn import initialize_rcnn
from sgtool.training.run_directory import DETECTOR_DIRECTORY_NAME
from sgtool.training.settings import THRESHOLD_SETTINGS, TrainingSettings

logger = logging.getLogger("sgtool")


@dataclass
class ModelState:
    """The parts of a checkpoint.

    Attributes:
        config: The model's config.
        relation_head: Saved as "relations".
        detection_head: Saved as "detector". Every model has one, which also holds the labels' embeddings.
        frozen_arrays: Tensors that are saved unchanged, under their checkpoint keys.
        other_modules: Further networks, by their checkpoint prefix.
    """

    config: ModelConfig
    relation_head: RelationHead
    detection_head: DetectionHead
    frozen_arrays: StateArrays
    other_modules: dict[str, nn.Module] = field(default_factory=dict)

    def create_checkpoint(self, directory: Path) -> Checkpoint:
        """Return a copy of the current weights, as the model in `directory`."""
        arrays = dict(self.frozen_arrays)
        modules = {"relations": self.relation_head, "detector": self.detection_head, **self.other_modules}
        for name, module in modules.items():
            arrays |= add_prefix(name, get_state_arrays(module))
        return Checkpoint(directory, self.config, arrays)

    def validate_detector(self, directory: Path, name: str) -> None:
        """Raise `SgtoolError` now, and not at first use, if the external detector `name` cannot be loaded."""
        if name not in (OWL_VIT, FASTER_RCNN, COMPACT):
            resolve_detector(name, self.create_checkpoint(directory), LabelRequest(), None, "cpu")


def create_model_state(
    settings: TrainingSettings,
    data: TrainingData,
    provenance: Mapping[str, Any],
    transfer: WeightTransfer | None,
    channel_count: int,
) -> ModelState:
    """Return the model before its first step, on the CPU.

    Args:
        settings: The run's settings.
        data: The training data.
        provenance: The `training` section of the config.
        transfer: The base model, if any.
        channel_count: The length of the backbone's feature vectors; 0 without one.
    """
    base = transfer.base if transfer else None
    relation_base = base if settings.keep_relations else None
    if not settings.word_vectors:
        logger.info(
            "word embeddings come from OWL-ViT's text encoder; the setting word_vectors selects fastText"
        )
    word_embeddings = create_word_embeddings(data.class_names, settings.word_vectors, relation_base)
    config = _create_config(settings, data, provenance, word_embeddings[0].shape[1], channel_count)
    if transfer:
        config = _inherit_config(config, transfer)

    graphs, examples = data.training_graphs + data.validation_graphs, data.training + data.validation
    images = zip(graphs, (example.image_path for example in examples), strict=True)
    frozen_arrays = create_image_record(images, base.tensors if base else None)
    if data.aliases:
        frozen_arrays["aliases"] = embed_texts(list(data.aliases))
    if base:
        frozen_arrays |= {key: array for key, array in base.tensors.items() if key.startswith("encoder.")}
    if relation_base:
        frozen_arrays |= add_prefix("backbone", relation_base.get_tensors("backbone"))

    torch.manual_seed(settings.seed)
    relation_head = initialize_relation_head(
        config, word_embeddings, data.training, transfer if relation_base else None
    )
    model = ModelState(config, relation_head, initialize_detection_head(config, transfer), frozen_arrays)
    if base and f"{OPEN_VOCABULARY_HEAD}.queries" in base.tensors:
        model.other_modules[OPEN_VOCABULARY_HEAD] = initialize_detection_head(
            config, transfer, OPEN_VOCABULARY_HEAD
        )
    if settings.detector == FASTER_RCNN:
        model.other_modules["rcnn"] = initialize_rcnn(settings, config.labels, transfer)
    return model


def _create_config(
    settings: TrainingSettings,
    data: TrainingData,
    provenance: Mapping[str, Any],
    word_size: int,
    channel_count: int,
) -> ModelConfig:
    labels, predicates, attributes = data.class_names
    is_copied_detector = Path(settings.detector).is_absolute()
    return ModelConfig(
        labels=labels,
        predicates=predicates,
        attributes=attributes,
        aliases=data.aliases,
        predicate_aliases=data.predicate_aliases,
        relations=settings.relation_head_config,
        word_size=word_size,
        appearance_size=channel_count * settings.bins**2,
        detector=f"./{DETECTOR_DIRECTORY_NAME}" if is_copied_detector else settings.detector,
        detail=settings.detail,
        head=settings.head,
        competitors=len(labels) if settings.head == "trained" else 0,
        any_predicate=settings.accepts_any_predicate,
        training=dict(provenance),
        **{name: getattr(settings, name) for name in THRESHOLD_SETTINGS},
    )


def _inherit_config(config: ModelConfig, transfer: WeightTransfer) -> ModelConfig:
    """Copy the fields that describe the base model's detector and postprocessor."""
    base_config, new_names = transfer.base.config, transfer.replaced_labels
    label_keys = set(map(normalize_label, config.labels))
    renamed_parents = (
        (new_names.get(label, label), new_names.get(parent, parent))
        for label, parent in base_config.parents.items()
    )
    return replace(
        config,
        competitors=base_config.competitors,
        compact=base_config.compact,
        tags=base_config.tags,
        parents={label: parent for label, parent in renamed_parents if label in label_keys},
        postprocess=base_config.postprocess,
        training=config.training | ({"replaced_labels": dict(new_names)} if new_names else {}),
    )
