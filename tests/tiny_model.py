"""A model with a tiny, seeded compact detector. Its graphs are meaningless, but it needs no download."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image

from sgtool.models.checkpoint import Checkpoint, add_prefix, read_checkpoint
from sgtool.models.config import CompactEncoderConfig, ModelConfig, RelationHeadConfig
from sgtool.models.detectors.compact import CompactEncoder
from sgtool.models.detectors.compact_head import CompactHead
from sgtool.models.relation_heads.registry import create_relation_head
from sgtool.models.weights import get_state_arrays

LABELS = ["person", "cup", "plate", "table", "hat", "horse"]
PREDICATES = ["on", "hold", "wear", "next to"]
TAGS = ["kitchen", "street", "screenshot"]
ENCODER_ARGUMENTS = {"width": 64, "depth": 3, "head_width": 16, "embedding_size": 16}
IMAGE_SIZE = 128
EXAMPLE_IMAGE = Path(__file__).parent.parent / "examples" / "coffee.jpg"


@torch.no_grad()
@torch.random.fork_rng(devices=[])
def create_tiny_checkpoint(directory, **head_settings):
    """Return an unsaved checkpoint. `head_settings` override fields of its RelationHeadConfig."""
    torch.manual_seed(0)
    defaults = {
        "cues": ("appearance", "geometry", "words"),
        "backbone": "tokens",
        "dependencies": "none",
        "pair_filter": "none",
        "width": 16,
    }
    head_config = RelationHeadConfig(**defaults | head_settings)
    config = ModelConfig(
        labels=LABELS,
        predicates=PREDICATES,
        attributes=["red", "wooden"],
        tags=TAGS,
        relations=head_config,
        word_size=8,
        appearance_size={"tokens": 64, "detector": 16, None: 0}[head_config.backbone],
        detector="compact",
        compact=CompactEncoderConfig(**ENCODER_ARGUMENTS),
        detail=(IMAGE_SIZE // 16) ** 2,
        head="trained",
    )
    encoder, detection_head = CompactEncoder(**ENCODER_ARGUMENTS).eval(), CompactHead(config)
    encoder.head.box_output.weight.normal_(std=0.5)
    _calibrate_classifier(encoder, detection_head.classifier)
    detection_head.tagger.weight.zero_()
    detection_head.tagger.bias.copy_(torch.tensor([1.0, 2.0, -1.0]))
    vrd = read_checkpoint("vrd")  # for real text embeddings
    rows = [vrd.config.labels.index(label) for label in LABELS]
    detection_head.queries.copy_(torch.tensor(vrd.get_tensor("detector.queries")[rows]))

    relation_head = create_relation_head(config)
    relation_head.label_embeddings.normal_()
    relation_head.predicate_embeddings.normal_()
    tensors = {}
    for name, module in {"encoder": encoder, "detector": detection_head, "relations": relation_head}.items():
        tensors |= add_prefix(name, get_state_arrays(module))
    return Checkpoint(directory, config, tensors)


def _calibrate_classifier(encoder, classifier):
    """Scale the logits so that about two candidates per label score above 0.5 on the example image."""
    pixels = np.array(Image.open(EXAMPLE_IMAGE).resize((IMAGE_SIZE, IMAGE_SIZE)))
    logits = encoder(torch.from_numpy(pixels)[None]).embeddings[0] @ classifier.weight.T
    scale = 3 / logits.std(0)
    classifier.weight.mul_(scale[:, None])
    classifier.bias.copy_(-scale * logits.quantile(0.993, dim=0))
