"""Converts OWL-ViT's published weights to those of `OwlVitEncoder`."""

from collections.abc import Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from sgtool.models.checkpoint import WEIGHTS_FILENAME
from sgtool.models.config import OWL_VIT_REVISION
from sgtool.models.detectors.canvas import GRID_SIZE, PADDING_VALUE, TOKEN_SIZE
from sgtool.models.detectors.owl_vit import LAYER_COUNT, OwlVitEncoder
from sgtool.models.owl_vit_files import download_owl_vit
from sgtool.runtime.cache import compute_fingerprint, get_or_create_entry

_CONVERSION_VERSION = 1  # increment when the converted tensors or their keys change
_CONVERSION_THREAD_COUNT = 2
_PIXEL_MEAN, _PIXEL_STD = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
_VISION_PREFIX = "owlvit.vision_model"
_COPIED_LAYERS = {
    "input_norm": f"{_VISION_PREFIX}.pre_layernorm",
    "output_norm": f"{_VISION_PREFIX}.post_layernorm",
    "head_norm": "layer_norm",
    "class_embedding": "class_head.dense0",
    "logit_shift": "class_head.logit_shift",
    "logit_scale": "class_head.logit_scale",
    **{f"box_head.{2 * index}": f"box_head.dense{index}" for index in range(3)},
}
# A block's layers that read the residual stream, each with the norm before it, and those that write to it.
_INPUT_LAYERS = {
    "query": ("self_attn.q_proj", "layer_norm1"),
    "key": ("self_attn.k_proj", "layer_norm1"),
    "value": ("self_attn.v_proj", "layer_norm1"),
    "expand": ("mlp.fc1", "layer_norm2"),
}
_OUTPUT_LAYERS = {"projection": "self_attn.out_proj", "contract": "mlp.fc2"}


def load_owl_vit(directory: Path | None = None, cache_weights: bool = False) -> OwlVitEncoder:
    """Load the encoder.

    Args:
        directory: Holds the published weights. If None, they come from the hub.
        cache_weights: Whether to keep the converted weights in the cache, which shortens later starts.

    Raises:
        SgtoolError: The download failed.
    """
    if cache_weights:
        key = f"networks/owl-vit-weights-{compute_fingerprint(_CONVERSION_VERSION, OWL_VIT_REVISION)}"
        content = get_or_create_entry(key, lambda: safetensors.torch.save(_read_and_convert(directory)))
        state = safetensors.torch.load(content)
    else:
        state = _read_and_convert(directory)
    with torch.device("meta"):
        encoder = OwlVitEncoder()
    encoder.load_state_dict(state, assign=True)
    return encoder


def _read_and_convert(directory: Path | None) -> dict[str, Tensor]:
    # The thread count changes the last bits, and with them int8 rounding and every score.
    previous_thread_count = torch.get_num_threads()
    torch.set_num_threads(_CONVERSION_THREAD_COUNT)
    try:
        return _convert(safetensors.torch.load_file((directory or download_owl_vit()) / WEIGHTS_FILENAME))
    finally:
        torch.set_num_threads(previous_thread_count)


def _convert(published: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Fold the pixel normalization, the blocks' norms and the rotation into the linear layers."""

    def get_layer(name: str) -> tuple[Tensor, Tensor]:
        return published[f"{name}.weight"], published[f"{name}.bias"]

    rotation = _create_rotation()
    layers = {name: get_layer(published_name) for name, published_name in _COPIED_LAYERS.items()}
    kernel = published[f"{_VISION_PREFIX}.embeddings.patch_embedding.weight"].permute(0, 2, 3, 1)
    kernel = kernel / torch.tensor(_PIXEL_STD)
    pixel_offset = PADDING_VALUE / 255 - torch.tensor(_PIXEL_MEAN)
    layers["patches"] = kernel.flatten(1) / 255, (kernel * pixel_offset).sum((1, 2, 3))
    for index in range(LAYER_COUNT):
        block = f"{_VISION_PREFIX}.encoder.layers.{index}"
        for name, (published_name, norm_name) in _INPUT_LAYERS.items():
            weight, bias = get_layer(f"{block}.{published_name}")
            norm_weight, norm_bias = get_layer(f"{block}.{norm_name}")
            layers[f"blocks.{index}.{name}"] = (weight * norm_weight) @ rotation, bias + weight @ norm_bias
        for name, published_name in _OUTPUT_LAYERS.items():
            weight, bias = get_layer(f"{block}.{published_name}")
            layers[f"blocks.{index}.{name}"] = rotation.T @ weight, bias @ rotation

    positions = published[f"{_VISION_PREFIX}.embeddings.position_embedding.weight"]
    centers = torch.arange(1, GRID_SIZE + 1) / GRID_SIZE
    patch_boxes = functional.pad(torch.cartesian_prod(centers, centers).flip(1), (0, 2), value=1 / GRID_SIZE)
    state = {
        "class_token": published[f"{_VISION_PREFIX}.embeddings.class_embedding"] + positions[:1],
        "position_embeddings": positions[1:].clone(),
        "rotation": rotation,
        "box_prior": (patch_boxes + 1e-4).log() - (1e-4 - patch_boxes).log1p(),  # as transformers computes it
    }
    for name, (weight, bias) in layers.items():
        state |= {f"{name}.weight": weight, f"{name}.bias": bias}
    return {name: tensor.contiguous() for name, tensor in state.items()}


def _create_rotation() -> Tensor:
    """Return a seeded random rotation about the all-ones axis, with which layer normalization commutes."""
    generator = torch.Generator().manual_seed(0)
    first_basis, second_basis = (
        torch.linalg.qr(
            functional.pad(torch.rand(TOKEN_SIZE, TOKEN_SIZE - 1, generator=generator), (1, 0), value=1.0)
        ).Q
        for _ in range(2)
    )
    return first_basis @ second_basis.T
