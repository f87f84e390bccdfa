"""The stages of a training run, from validated data and settings to saved weights."""

import dataclasses
import logging
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import cast

import msgspec
import numpy as np
import torch

from sgtool.errors import SgtoolError, format_names
from sgtool.io.sources import list_files
from sgtool.models.checkpoint import Checkpoint, read_tensors, write_checkpoint, write_tensors
from sgtool.models.config import COMPACT, FASTER_RCNN
from sgtool.models.detectors import (
    EncoderSpec,
    create_backbone_spec,
    create_compact_spec,
    create_owl_vit_spec,
)
from sgtool.models.detectors.adapted_head import AdaptedHead
from sgtool.models.detectors.factory import load_detection_head
from sgtool.models.detectors.rcnn import FasterRcnnEncoder
from sgtool.models.detectors.trained_head import TrainedHead
from sgtool.models.relation_heads.modular import ModularRelationHead
from sgtool.models.vocabulary import Vocabulary
from sgtool.structures.scene_graph import normalize_label
from sgtool.training import renaming
from sgtool.training.adaptation import MAX_ADAPTATION_IMAGES, adapt_head
from sgtool.training.appearance import (
    AppearanceSource,
    CachedAppearance,
    ResidentAppearance,
    TrainableBackbone,
)
from sgtool.training.attributes import fit_attribute_classifier, has_separate_attribute_classifier
from sgtool.training.collation import RelationCollator
from sgtool.training.compact.stage import (
    create_detector_config,
    load_backbone_weights,
    train_compact_detector,
)
from sgtool.training.data import Example, TrainingData, list_image_paths
from sgtool.training.detection_head import create_detection_head_stage
from sgtool.training.detections import detect_objects, replace_objects
from sgtool.training.distributed import ProcessContext
from sgtool.training.feature_cache import FeatureCache
from sgtool.training.initialization import WeightTransfer, find_retained_pairs
from sgtool.training.loop import Schedule, TrainingLoop, TrainingStage
from sgtool.training.losses import RelationLoss
from sgtool.training.model_state import ModelState, create_model_state
from sgtool.training.rcnn import compute_object_recall, create_rcnn_stage
from sgtool.training.report import EpochRecord, draw_curves, write_metrics
from sgtool.training.run_directory import CURVES_FILENAME, METRICS_FILENAME, RunDirectory
from sgtool.training.settings import TrainingSettings
from sgtool.training.validation import compute_recall

logger = logging.getLogger("sgtool")

_MIN_IMAGES_FOR_SELECTION = 10  # with fewer validation images, the last epoch counts as the best
_MIN_ENCODER_BATCH_SIZE, _MAX_ENCODER_BATCH_SIZE = 16, 128  # on a GPU
_BACKBONE_RATE_FACTOR = 0.01
_SGD_MOMENTUM = 0.9


@dataclass(frozen=True)
class TrainerConfig:
    """What a `Trainer` needs besides its data and device.

    Attributes:
        settings: The resolved settings.
        run_directory: Where to save. The main process holds its lock.
        provenance: The `training` section of the model's config.
        base: The model to fine-tune.
        resume: Whether to continue from the state in `run_directory`.
    """

    settings: TrainingSettings
    run_directory: RunDirectory
    provenance: dict[str, object]
    base: Checkpoint | None = None
    resume: bool = False


class Trainer:
    """Trains a model into the `last/` directory of a run. Under torchrun, every process runs one.

    The constructor only stores its arguments. The stages that are not loops are deterministic, so every
    process and every resumed run repeats them.
    """

    def __init__(self, config: TrainerConfig, data: TrainingData, context: ProcessContext) -> None:
        self._config, self._data, self._context = config, data, context
        self._settings, self._directory, self._device = config.settings, config.run_directory, context.device
        self._detector_history: list[EpochRecord] = []

    def run(self) -> Checkpoint | None:
        """Run all stages. Return the best epoch's model on the main process, and None on the others."""
        accelerator = self._context.accelerator
        if self._settings.detector == COMPACT and self._config.base is None:
            self._train_compact_detector()
        with accelerator.local_main_process_first():  # the other processes then find the cache filled
            transfer = self._match_base_labels()
            model = create_model_state(
                self._settings, self._data, self._config.provenance, transfer, self._count_feature_channels()
            )
            model.validate_detector(self._directory.last_directory, self._settings.detector)
            if accelerator.is_main_process:
                self._begin_run()
            self._fit_detection_head(model)
        self._train_detector(model, transfer)
        with accelerator.local_main_process_first():
            appearance, examples = self._encode_images(model)
        self._fit_attributes(model, appearance)
        self._train_relation_head(model, transfer, appearance, examples)
        if not accelerator.is_main_process:
            return None
        return Checkpoint(
            self._directory.last_directory, model.config, read_tensors(self._directory.best_weights_path)
        )

    def _begin_run(self) -> None:
        """Write to the output directory for the first time, now that every input has been validated."""
        self._directory.begin(self._config.provenance, resume=self._config.resume)
        if (detector_path := Path(self._settings.detector)).is_absolute():
            self._directory.copy_detector(detector_path)
        if self._settings.trackers:
            self._context.accelerator.init_trackers("sgtool")

    def _train_compact_detector(self) -> None:
        """Train the detector end to end, and continue as if fine-tuning a model that has only that."""
        if (process_count := self._context.accelerator.num_processes) > 1:
            raise SgtoolError(
                f"the compact detector trains on one device; got {process_count} processes; omit torchrun"
            )
        backbone_weights = load_backbone_weights(self._settings.compact_backbone)
        config = create_detector_config(self._data, self._settings, backbone_weights)
        self._begin_run()
        path = self._directory.get_resume_path("compact")
        if not path.exists():
            arrays = train_compact_detector(
                config,
                backbone_weights,
                self._data,
                self._settings,
                self._device,
                self._record_detector_history,
            )
            write_tensors(arrays, path)
        base = Checkpoint(self._directory.last_directory, config, read_tensors(path))
        self._config = dataclasses.replace(self._config, base=base, resume=True)
        self._settings = msgspec.structs.replace(self._settings, keep_relations=False, adapt_detector=False)

    def _record_detector_history(self, history: list[EpochRecord]) -> None:
        self._detector_history = history
        self._write_metrics(history)

    def _match_base_labels(self) -> WeightTransfer | None:
        """Find the new labels that rename a class of the base model, and update the data's vocabulary."""
        base, settings, labels = self._config.base, self._settings, self._data.class_names.labels
        if base is None:
            return None
        is_new_label = ~WeightTransfer(base).find_inherited("labels", labels)
        examples = renaming.select_examples(self._data.training, is_new_label)
        if not (examples and settings.trains_detection_head):
            return WeightTransfer(base)
        base_head = load_detection_head(base).to(self._device)
        batches = self._detector_features.iter_batches(list_image_paths(examples))
        detections = dict(detect_objects(base_head, examples, batches))
        sources = renaming.find_source_labels(
            examples, map(detections.__getitem__, range(len(examples))), is_new_label
        )
        source_names = {
            normalize_label(labels[label]): base.config.labels[source] for label, source in sources.items()
        }
        replacements = (
            renaming.select_replacements(self._data, source_names) if settings.rename_labels else {}
        )
        if replacements:
            self._data = renaming.replace_labels(self._data, replacements)
            logger.info(
                "%s; to keep an old label too, annotate some boxes with it",
                format_names(
                    list(replacements), formatter=lambda old: f"{replacements[old]!r} replaces {old!r}"
                ),
            )
        return WeightTransfer(base, source_names, replacements)

    def _fit_detection_head(self, model: ModelState) -> None:
        """Run the full-batch fits of OWL-ViT's head, and cache the features for `_train_detector`."""
        settings, head, examples = self._settings, model.detection_head, self._data.training
        unlabelled_paths = [
            Path(path)
            for path in islice(
                list_files([settings.photos] if settings.photos else []), MAX_ADAPTATION_IMAGES
            )
        ]
        paths = list(dict.fromkeys([*list_image_paths(examples), *unlabelled_paths]))
        if isinstance(head, TrainedHead) and settings.teacher and not self._config.base:
            if len(paths) < 2:
                raise SgtoolError(
                    f"teacher={settings.teacher} needs at least 2 image files; found {len(paths)}; "
                    "add them, or use the setting teacher=none"
                )
            from sgtool.training.distillation import distill_teacher  # imports transformers

            distill_teacher(head, model.config.labels, paths, self._detector_features, settings)
        if not (settings.trains_detection_head and paths):
            return
        if isinstance(head, AdaptedHead):
            spec = create_owl_vit_spec(settings.detail, str(self._device))
            adapt_head(head, spec, self._device, examples, unlabelled_paths, settings.keep_vocabulary)
        else:
            self._detector_features.fill(list_image_paths(examples))

    def _train_detector(self, model: ModelState, transfer: WeightTransfer | None) -> None:
        """Train the Faster R-CNN, or a trained or compact head on the frozen encoder's features."""
        settings, data = self._settings, self._data
        stage = None
        validate: Callable[[], EpochRecord] = dict
        if settings.detector == FASTER_RCNN:
            rcnn = cast(FasterRcnnEncoder, model.other_modules["rcnn"]).to(self._device)
            stage = create_rcnn_stage(rcnn, data, settings)
            validate = partial(compute_object_recall, rcnn, data, settings.rcnn_size)
        elif settings.trains_detection_head and not isinstance(model.detection_head, AdaptedHead):
            is_inherited = None
            if transfer and settings.keep_vocabulary:
                is_inherited = transfer.find_inherited("labels", data.class_names.labels)
            head = model.detection_head.to(self._device)
            stage = create_detection_head_stage(head, self._detector_features, data, settings, is_inherited)
        if stage:
            loop = TrainingLoop(stage, self._context, self._directory)
            self._detector_history = loop.run(validate, self._write_metrics)

    def _encode_images(self, model: ModelState) -> tuple[AppearanceSource | None, list[Example]]:
        """Return the appearance features, and the relation head's examples with any detections."""
        settings, data = self._settings, self._data
        examples = [example for example in data.training if self._has_targets(example)]
        paths = list_image_paths([*data.training, *data.validation])
        batch_size = min(max(settings.batch_size, _MIN_ENCODER_BATCH_SIZE), _MAX_ENCODER_BATCH_SIZE)
        appearance, cache = self._create_appearance(model, paths)
        detector_batches = None
        if isinstance(appearance, ResidentAppearance) and cache:
            batches = appearance.record(cache.iter_batches(paths, batch_size))
            if settings.detections and not settings.timm_backbone:
                detector_batches = batches  # one pass of the encoder serves both
            else:
                deque(batches, maxlen=0)
        elif cache:
            cache.fill(paths)

        if settings.detections and paths:
            batches = detector_batches or self._detector_features.iter_batches(
                list_image_paths(examples), batch_size
            )
            head = model.detection_head.to(self._device)
            for index, detections in detect_objects(head, examples, batches, classify=settings.joint_labels):
                examples[index] = replace_objects(examples[index], detections)
        return appearance, [example for example in examples if len(example.boxes)]

    def _fit_attributes(self, model: ModelState, appearance: AppearanceSource | None) -> None:
        head = model.relation_head.to(self._device)
        if appearance and isinstance(head, ModularRelationHead) and has_separate_attribute_classifier(head):
            fit_attribute_classifier(head, self._data.training, appearance)

    def _train_relation_head(
        self,
        model: ModelState,
        transfer: WeightTransfer | None,
        appearance: AppearanceSource | None,
        examples: Sequence[Example],
    ) -> None:
        settings, data, head = self._settings, self._data, model.relation_head
        validate, save_epoch = partial(self._validate, model, appearance), partial(self._save_epoch, model)
        if not list(head.parameters()):  # the frequency baseline, whose tables are already counted
            if self._context.accelerator.is_main_process:
                save_epoch([{"stage": "relations", "epoch": 1, "losses": {}, **validate()}])
            return
        vocabulary = Vocabulary(model.config.labels, model.detection_head.get_buffer("queries").cpu().numpy())
        retained_pairs = is_new_predicate = None
        if transfer and settings.keep_vocabulary:
            retained_pairs = find_retained_pairs(data, transfer)
            is_new_predicate = ~transfer.find_inherited("predicates", data.class_names.predicates)
        loss = RelationLoss(
            head,
            appearance,
            data,
            settings,
            vocabulary.compute_substitutes(),
            retained_pairs,
            is_new_predicate,
        )
        stage = TrainingStage(
            name="relations",
            loss_module=loss,
            optimizer=_create_optimizer(loss.to(self._device), settings),
            collator=RelationCollator(data, settings, appearance.load_batch if appearance else None),
            examples=examples,
            schedule=Schedule.from_settings(settings, settings.epochs, settings.batch_size),
            sampling_weights=np.array(
                [data.dataset_configs[example.dataset_index].weight for example in examples]
            ),
        )
        TrainingLoop(stage, self._context, self._directory).run(validate, save_epoch)

    def _create_appearance(
        self, model: ModelState, paths: Sequence[Path]
    ) -> tuple[AppearanceSource | None, FeatureCache | None]:
        """Return the source of appearance features and, if its encoder is frozen, the cache that feeds it."""
        settings = self._settings
        if settings.backbone is None:
            return None, None
        if settings.tune_backbone:
            source = TrainableBackbone(self._appearance_specs[0], self._device)
            model.other_modules["backbone"] = source.backbone
            return source, None
        cache = (
            FeatureCache(self._appearance_specs, self._device)
            if settings.timm_backbone
            else self._detector_features
        )
        if self._device.type == "cuda" and paths:
            resident = ResidentAppearance(self._device, keep_class_features=settings.backbone == "detector")
            if resident.has_capacity(cache, paths):
                return resident, cache
        return CachedAppearance(cache), cache

    @cached_property
    def _detector_specs(self) -> list[EncoderSpec]:
        """The token detector's encoder at each training detail. Other detectors use OWL-ViT's tokens."""
        settings, base = self._settings, self._config.base
        details = settings.training_details or (settings.detail,)
        if base and settings.detector == COMPACT:
            return [create_compact_spec(base, detail) for detail in details]
        return [create_owl_vit_spec(detail, str(self._device)) for detail in details]

    @cached_property
    def _detector_features(self) -> FeatureCache:
        return FeatureCache(self._detector_specs, self._device)

    @cached_property
    def _appearance_specs(self) -> list[EncoderSpec]:
        settings, base = self._settings, self._config.base
        if not settings.timm_backbone:
            return self._detector_specs if settings.backbone else []
        tuned_arrays = base.get_tensors("backbone") if base and settings.keep_relations else {}
        return [create_backbone_spec(settings.relation_head_config, tuned_arrays)]

    def _count_feature_channels(self) -> int:
        """Return the length of the feature vectors that the relation head pools."""
        if not (specs := self._appearance_specs):
            return 0
        if not self._settings.timm_backbone:
            return (
                specs[0].class_feature_size if self._settings.backbone == "detector" else specs[0].token_size
            )
        (batch,) = FeatureCache(specs, self._device).encode_batches(
            list_image_paths(self._data.training[:1]), 1
        )
        return batch.features.tokens.shape[-1]

    def _has_targets(self, example: Example) -> bool:
        has_negatives = self._data.dataset_configs[example.dataset_index].unrelated == "all"
        return bool(len(example.relations) or len(example.attributes) or has_negatives)

    def _validate(self, model: ModelState, appearance: AppearanceSource | None) -> EpochRecord:
        """Return R@50 at k=1 in `predcls`, averaged with `sgcls` for a head that classifies objects."""
        data = self._data
        if not data.validation:
            return {}
        checkpoint = model.create_checkpoint(self._directory.last_directory)
        recalls = [
            compute_recall(
                checkpoint, data.validation, data.validation_graphs, task, str(self._device), appearance
            )
            for task in (("predcls", "sgcls") if self._settings.classifies_objects else ("predcls",))
        ]
        return {"recall": sum(recalls) / len(recalls)}

    def _save_epoch(self, model: ModelState, history: list[EpochRecord]) -> None:
        checkpoint = model.create_checkpoint(self._directory.last_directory)
        write_checkpoint(checkpoint)
        can_select = len(self._data.validation) >= _MIN_IMAGES_FOR_SELECTION
        if not can_select or history[-1]["recall"] == max(record["recall"] for record in history):
            write_tensors(checkpoint.tensors, self._directory.best_weights_path)
        self._write_metrics(self._detector_history + history)
        if len(history) == self._settings.epochs or not history[-1]["losses"]:
            draw_curves(self._detector_history + history, self._directory.last_directory / CURVES_FILENAME)

    def _write_metrics(self, history: list[EpochRecord]) -> None:
        for directory in self._directory.report_directories:
            write_metrics(history, directory / METRICS_FILENAME)


def _create_optimizer(loss: RelationLoss, settings: TrainingSettings) -> torch.optim.Optimizer:
    groups: list[dict[str, object]] = [{"params": [*loss.head.parameters(), loss.dataset_biases]}]
    if isinstance(loss.appearance, TrainableBackbone):
        groups.append(
            {"params": loss.appearance.parameters(), "lr": settings.learning_rate * _BACKBONE_RATE_FACTOR}
        )
    create = (
        partial(torch.optim.SGD, momentum=_SGD_MOMENTUM) if settings.optimizer == "sgd" else torch.optim.AdamW
    )
    return create(groups, lr=settings.learning_rate, weight_decay=settings.weight_decay, fused=True)
