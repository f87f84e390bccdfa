"""Embeds class names with the text tower of OWL-ViT or OWLv2."""

import logging
from collections.abc import Sequence
from functools import cache
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch

from sgtool.errors import SgtoolError, format_value
from sgtool.models.config import OWL_VIT
from sgtool.models.owl_vit_files import download_owl_vit
from sgtool.runtime.hub import guard_model_loading

_BATCH_SIZE = 256
_SPECIAL_TOKEN_COUNT = 2  # start and end of text

logger = logging.getLogger("sgtool")


@torch.no_grad()
def encode_text(tokenizer: Any, model: Any, texts: Sequence[str]) -> np.ndarray:
    """Return float32 unit vectors [N, D]. No prompt is added: "a photo of" lowers the detector's recall.

    Args:
        tokenizer: A CLIP tokenizer.
        model: A transformers `OwlViTModel` or `Owlv2Model`.
        texts: The class names.

    Raises:
        SgtoolError: A text has more tokens than the model accepts.
    """
    max_length, embeddings = model.config.text_config.max_position_embeddings, []
    for batch in batched(texts, _BATCH_SIZE):
        tokens = tokenizer(list(batch), padding=True, return_tensors="pt")
        lengths = tokens["attention_mask"].sum(1)
        if lengths.max() > max_length:
            raise SgtoolError(
                f"{format_value(batch[lengths.argmax()])}: is over the text encoder's "
                f"{max_length - _SPECIAL_TOKEN_COUNT} tokens; shorten it, and put commas between labels"
            )
        embeddings.append(model.text_projection(model.text_model(**tokens).pooler_output))
    return torch.nn.functional.normalize(torch.cat(embeddings)).float().numpy()


@cache
def load_owl_vit_text_encoder(directory: Path | None) -> tuple[Any, Any]:
    """Return the tokenizer and the model for `encode_text`, from `directory` or else from the hub.

    The model runs in float64. In float32 an embedding would depend on the other texts of its batch.
    """
    from transformers import CLIPTokenizer, OwlViTForObjectDetection

    logger.info("loading the text encoder for new words, once")
    directory = directory or download_owl_vit()
    with guard_model_loading(OWL_VIT):
        model = OwlViTForObjectDetection.from_pretrained(directory).owlvit
        del model.vision_model
        return CLIPTokenizer.from_pretrained(directory), model.double()
