"""OWL-ViT's image encoder, restructured for speed: it takes any subset of the patch grid.

It computes what the published network does. The residual stream is rotated by a fixed orthogonal matrix,
which spreads a few outlier channels over all of them and so keeps int8 quantization precise.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import box_convert

from sgtool.models.config import TEXT_EMBEDDING_SIZE
from sgtool.models.detectors.canvas import GRID_SIZE, PADDING_VALUE, PATCH_SIZE, TOKEN_SIZE, Canvas
from sgtool.models.structures import ImageFeatures

LAYER_COUNT = 12
_HEAD_COUNT = 12
_MLP_SIZE = 4 * TOKEN_SIZE
_QUICK_GELU_SCALE = 1.702
_TILE_EDGE_MARGIN = 0.02  # of a tile: a box this close to an inner edge is truncated
_CONTAINMENT_TOLERANCE = 0.002  # of the image


class EncoderBlock(nn.Module):
    """A pre-norm transformer block, with the affine part of its norms folded into the linear layers."""

    def __init__(self) -> None:
        super().__init__()
        self.query, self.key, self.value, self.projection = (
            nn.Linear(TOKEN_SIZE, TOKEN_SIZE) for _ in range(4)
        )
        self.expand, self.contract = nn.Linear(TOKEN_SIZE, _MLP_SIZE), nn.Linear(_MLP_SIZE, TOKEN_SIZE)

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, T, 768] -> [B, T, 768]"""
        normalized = functional.layer_norm(tokens, (TOKEN_SIZE,))
        query, key, value = (
            layer(normalized).unflatten(-1, (_HEAD_COUNT, -1)).transpose(1, 2)  # [B, heads, T, 64]
            for layer in (self.query, self.key, self.value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value)
        tokens = tokens + self.projection(attended.transpose(1, 2).flatten(2))
        hidden = self.expand(functional.layer_norm(tokens, (TOKEN_SIZE,)))
        return tokens + self.contract(hidden * torch.sigmoid(_QUICK_GELU_SCALE * hidden))


class OwlVitEncoder(nn.Module):
    """Predicts a box and a class embedding for each patch. `owl_vit_weights` loads it."""

    class_token: Tensor  # [1, 768]
    position_embeddings: Tensor  # [24², 768]
    rotation: Tensor  # [768, 768]
    box_prior: Tensor  # [24², 4] logits of each patch's own cxcywh

    def __init__(self) -> None:
        super().__init__()
        self.patches = nn.Linear(PATCH_SIZE * PATCH_SIZE * 3, TOKEN_SIZE)
        self.register_buffer("class_token", torch.zeros(1, TOKEN_SIZE))
        self.register_buffer("position_embeddings", torch.zeros(GRID_SIZE**2, TOKEN_SIZE))
        self.register_buffer("rotation", torch.zeros(TOKEN_SIZE, TOKEN_SIZE))
        self.register_buffer("box_prior", torch.zeros(GRID_SIZE**2, 4))
        self.input_norm, self.output_norm, self.head_norm = (nn.LayerNorm(TOKEN_SIZE) for _ in range(3))
        self.blocks = nn.Sequential(*(EncoderBlock() for _ in range(LAYER_COUNT)))
        self.box_head = nn.Sequential(
            nn.Linear(TOKEN_SIZE, TOKEN_SIZE),
            nn.GELU(),
            nn.Linear(TOKEN_SIZE, TOKEN_SIZE),
            nn.GELU(),
            nn.Linear(TOKEN_SIZE, 4),
        )
        self.class_embedding = nn.Linear(TOKEN_SIZE, TEXT_EMBEDDING_SIZE)
        self.logit_shift, self.logit_scale = nn.Linear(TOKEN_SIZE, 1), nn.Linear(TOKEN_SIZE, 1)

    def forward(self, canvas: Canvas) -> ImageFeatures:
        """Encode B images of V views and T patches each. The result has R = V × T candidates and tokens."""
        tokens = self.patches(canvas.patches.flatten(0, 1).float() - PADDING_VALUE)  # [B × V, T, 768]
        tokens = tokens + self.position_embeddings[canvas.positions.flatten(0, 1)]
        tokens = torch.cat([self.class_token.expand(tokens.shape[0], 1, TOKEN_SIZE), tokens], 1)
        # Under mixed precision only the blocks' branches use 16 bits; the residual stream stays in float32.
        with torch.autocast("cuda", enabled=False):
            tokens = self.input_norm(tokens) @ self.rotation
        tokens = self.blocks(tokens)
        with torch.autocast("cuda", enabled=False):
            tokens = self.output_norm(tokens @ self.rotation.T).unflatten(0, canvas.positions.shape[:2])
            summary, tokens = tokens[:, 0, 0], self.head_norm(tokens[:, :, 1:] * tokens[:, :, :1])
            box_logits = self.box_head(tokens) + self.box_prior[canvas.positions]
            boxes = box_convert(box_logits.sigmoid(), "cxcywh", "xyxy")
            class_features = create_class_features(
                self.class_embedding(tokens), self.logit_shift(tokens), self.logit_scale(tokens)
            )
            return merge_views(canvas, boxes, class_features, tokens, summary)


def create_class_features(embeddings: Tensor, logit_shift: Tensor, logit_scale: Tensor) -> Tensor:
    """Combine the class head's outputs [..., D], [..., 1], [..., 1] for `compute_text_logits`."""
    features = torch.cat([functional.normalize(embeddings, dim=-1), logit_shift], -1)
    return features * (functional.elu(logit_scale) + 1)


def merge_views(
    canvas: Canvas, boxes: Tensor, class_features: Tensor, tokens: Tensor, summary: Tensor
) -> ImageFeatures:
    """Map `boxes` [B, V, T, 4] from each view's grid to the image, and mask padding and redundant ones."""
    windows, grid_sizes = canvas.windows[:, :, None], canvas.grid_sizes[:, :, None]  # [B, V, 1, 4]
    cells = torch.stack([canvas.positions % GRID_SIZE, canvas.positions // GRID_SIZE] * 2, -1).float()
    token_boxes = torch.cat([cells[..., :2], cells[..., 2:] + 1], -1) / grid_sizes
    is_inside = (cells - grid_sizes).amax(-1) < 0
    boxes = (boxes * GRID_SIZE / grid_sizes).clamp(0, 1)

    # An object that a tile's inner edge truncates is complete in the next tile, or in the whole image.
    box_margins, window_margins = (
        torch.cat([each[..., :2], 1 - each[..., 2:]], -1) for each in (boxes, windows)
    )
    is_truncated = ((box_margins < _TILE_EDGE_MARGIN) & (window_margins > 0)).any(-1)
    # The whole image contributes only the boxes that no tile contains.
    is_tile = (window_margins > 0).any(-1)  # [B, V, 1]
    is_contained = (box_margins[:, :1] - window_margins).amin(-1) >= -_CONTAINMENT_TOLERANCE
    is_in_a_tile = (is_contained & is_tile).any(1, keepdim=True)  # [B, 1, T]
    mask = (is_inside & ~is_truncated & (is_tile | ~is_in_a_tile)).float().flatten(1)

    origins = torch.cat([windows[..., :2]] * 2, -1)
    sizes = torch.cat([windows[..., 2:]] * 2, -1) - origins
    return ImageFeatures(
        boxes=(origins + sizes * boxes).flatten(1, 2),
        box_mask=mask,
        class_features=class_features.flatten(1, 2),
        tokens=tokens.flatten(1, 2),
        token_boxes=(origins + sizes * token_boxes).flatten(1, 2),
        token_mask=mask,
        summary=summary,
    )
