"""A transformers detector, by hub name or from a directory. Nothing in it is unpickled or executed."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file
from torch import Tensor, nn
from torchvision.ops import box_convert
from transformers.models.auto.modeling_auto import MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES

from sgtool.errors import SgtoolError
from sgtool.models.checkpoint import WEIGHTS_FILENAME, Checkpoint
from sgtool.models.detectors.adapted_head import AdaptedHead
from sgtool.models.detectors.closed_set import (
    create_closed_set_spec,
    create_one_hot_queries,
    create_torch_encoder_spec,
)
from sgtool.models.detectors.owl_vit import create_class_features
from sgtool.models.detectors.specs import DetectorSpec, LabelRequest
from sgtool.models.structures import Array, ImageFeatures
from sgtool.models.text_encoder import encode_text
from sgtool.runtime.cache import compute_file_fingerprint
from sgtool.runtime.hub import download_snapshot, guard_model_loading
from sgtool.structures.scene_graph import normalize_label

_FILE_PATTERNS = ["*.json", "merges.txt", WEIGHTS_FILENAME]
_OPEN_VOCABULARY_CLASSES = {"owlvit": "OwlViTForObjectDetection", "owlv2": "Owlv2ForObjectDetection"}
_MODEL_CLASSES = _OPEN_VOCABULARY_CLASSES | {
    model_type: class_name
    for model_type, class_name in MODEL_FOR_OBJECT_DETECTION_MAPPING_NAMES.items()
    if not model_type.startswith("pp_ocr")  # these predict text masks
}
# These mask their padding, and whether their boxes are relative to it depends on the training code.
_UNPADDED_MODEL_TYPES = {"detr", "conditional_detr", "deformable_detr", "dab-detr", "table-transformer"}
_COCO_ID_COUNT = 91
# Some configs name these ids, although COCO has no box of them.
_UNANNOTATED_COCO_CLASSES = {
    12: "street sign", 26: "hat", 29: "shoe", 30: "eye glasses", 45: "plate",
    66: "mirror", 68: "window", 69: "desk", 71: "door", 83: "blender",
}  # fmt: skip


class ProcessedImages(NamedTuple):
    """The output of a transformers image processor."""

    pixel_values: Array  # [B, 3, H, W]
    pixel_mask: Array | None  # [B, H, W]
    extents: Array  # [B, 2] the fraction of W and H that the image fills


class PretrainedEncoder(nn.Module):
    """A DETR-like closed-set detector, or OWL-ViT or OWLv2, which has a `tokenizer` and takes any labels."""

    def __init__(self, directory: Path, network: Any, processor: Any, tokenizer: Any) -> None:
        super().__init__()
        self.directory, self.network, self.processor, self.tokenizer = (
            directory,
            network,
            processor,
            tokenizer,
        )
        size = processor.size
        self.image_size: int = size.shortest_edge or size.height or size.max_height or size.longest_edge

    @property
    def classes(self) -> list[str | None]:
        """The name of each class probability; None for a class that the detector was not trained on."""
        names = self.network.config.id2label
        is_coco = len(names) == _COCO_ID_COUNT and _UNANNOTATED_COCO_CLASSES.items() <= names.items()
        return [
            None
            if names.get(index) == "N/A" or (is_coco and index in _UNANNOTATED_COCO_CLASSES)
            else names.get(index)
            for index in range(len(names))
        ]

    def preprocess(self, image: Image.Image) -> ProcessedImages:
        """Run the detector's own processor on one image. The result has no batch axis."""
        model_type, extent = self.network.config.model_type, np.ones(2)
        inputs = self.processor(images=image, return_tensors="pt")
        if model_type == "owlv2" and self.processor.do_pad:  # to a square, on the right and at the bottom
            extent = np.divide(image.size, max(image.size))
        elif getattr(self.processor, "pad_size", None):
            unpadded = self.processor(images=image, do_pad=False, return_tensors="pt")
            if model_type in _UNPADDED_MODEL_TYPES:
                inputs = unpadded
            else:
                extent = np.divide(unpadded.pixel_values.shape[:1:-1], inputs.pixel_values.shape[:1:-1])
        pixel_mask = inputs.pixel_mask[0].numpy() if "pixel_mask" in inputs else None
        return ProcessedImages(inputs.pixel_values[0].numpy(), pixel_mask, extent.astype(np.float32))

    def forward(self, images: ProcessedImages) -> ImageFeatures:
        run_network = self._run_closed_set if self.tokenizer is None else self._run_open_vocabulary
        boxes, class_features, tokens = run_network(images)
        boxes = box_convert(boxes, "cxcywh", "xyxy") / images.extents.repeat(1, 2)[:, None]
        return ImageFeatures.from_candidates(boxes, class_features, tokens)

    def _run_closed_set(self, images: ProcessedImages) -> tuple[Tensor, Tensor, Tensor]:
        mask_argument = {} if images.pixel_mask is None else {"pixel_mask": images.pixel_mask}
        output = self.network(pixel_values=images.pixel_values, **mask_argument)
        # DETR and YOLOS have a softmax that ends with "no object"; later models have a sigmoid per class.
        has_background = output.logits.shape[-1] > self.network.config.num_labels
        probabilities = output.logits.softmax(-1)[..., :-1] if has_background else output.logits.sigmoid()
        return output.pred_boxes, probabilities, output.last_hidden_state[:, -probabilities.shape[1] :]

    def _run_open_vocabulary(self, images: ProcessedImages) -> tuple[Tensor, Tensor, Tensor]:
        feature_map, _ = self.network.image_embedder(images.pixel_values)  # [B, rows, columns, width]
        tokens, head = feature_map.flatten(1, 2), self.network.class_head
        class_features = create_class_features(
            head.dense0(tokens), head.logit_shift(tokens), head.logit_scale(tokens)
        )
        return self.network.box_predictor(tokens, feature_map), class_features, tokens


def resolve_pretrained(name: str, checkpoint: Checkpoint, request: LabelRequest) -> list[DetectorSpec]:
    """Describe the transformers detector `name`. Raises as `load_pretrained` and `create_closed_set_spec`."""
    module = load_pretrained(name)
    fingerprint = compute_file_fingerprint(module.directory / WEIGHTS_FILENAME)
    encoder = create_torch_encoder_spec(module, fingerprint, module.preprocess, module.image_size)
    if module.tokenizer is None:
        return [create_closed_set_spec(name, encoder, module.classes, checkpoint, request)]
    # The checkpoint's head was fitted to other weights, so a zero-shot head takes its place.
    labels = request.apply_to(checkpoint.config.labels)
    embeddings = encode_text(module.tokenizer, module.network.base_model, list(map(normalize_label, labels)))
    queries = create_one_hot_queries(range(len(labels)), len(labels))._replace(embeddings=embeddings)
    return [DetectorSpec(encoder, partial(AdaptedHead, *embeddings.shape), "zero-shot", labels, queries)]


def load_pretrained(name: str) -> PretrainedEncoder:
    """Load a detector from the directory or hub repository `name`. A cached one causes no request.

    Raises:
        SgtoolError: The download failed, or the files are not a complete detector in safetensors format.
    """
    with guard_model_loading(name):
        if Path(name).is_dir():
            return _read_detector(name, Path(name))
        with suppress(Exception):  # whatever the cached snapshot lacks, a download may add
            return _read_detector(name, download_snapshot(name, _FILE_PATTERNS, local_files_only=True))
        return _read_detector(name, download_snapshot(name, _FILE_PATTERNS))


def _read_detector(name: str, directory: Path) -> PretrainedEncoder:
    model_type = transformers.PreTrainedConfig.get_config_dict(directory)[0].get("model_type", "")
    is_open_vocabulary = model_type in _OPEN_VOCABULARY_CLASSES
    if model_type not in _MODEL_CLASSES:
        raise SgtoolError(
            f"{name}: is a model of type {model_type!r}; give a DETR-like detector, OWL-ViT or OWLv2"
        )
    if not (directory / WEIGHTS_FILENAME).is_file():
        raise SgtoolError(
            f"{name}: has no {WEIGHTS_FILENAME}, and pickles are never read; "
            "save it again with `save_pretrained`"
        )
    if not any(directory.glob("*processor_config.json")):
        raise SgtoolError(f"{name}: has no preprocessor_config.json; save its processor there too")
    if is_open_vocabulary and not any(
        (directory / file).is_file() for file in ("tokenizer.json", "vocab.json")
    ):
        raise SgtoolError(f"{name}: has no tokenizer; save its processor there too")
    # Given a state dict, transformers opens no weights file of its own choosing.
    network, loading_info = getattr(transformers, _MODEL_CLASSES[model_type]).from_pretrained(
        None,
        config=transformers.AutoConfig.from_pretrained(directory, trust_remote_code=False),
        state_dict=load_file(directory / WEIGHTS_FILENAME),
        dtype=torch.float32,
        output_loading_info=True,
    )
    if missing_keys := sorted(loading_info["missing_keys"]):
        raise SgtoolError(
            f"{name}: has no weights for {missing_keys[0]}; give a model that was trained to detect"
        )
    processor = transformers.AutoImageProcessor.from_pretrained(directory, trust_remote_code=False)
    tokenizer = transformers.CLIPTokenizer.from_pretrained(directory) if is_open_vocabulary else None
    return PretrainedEncoder(directory, network, processor, tokenizer)
