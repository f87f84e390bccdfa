"""The compact detector's network: a ViT-S with 16-pixel patches, and a dense head at stride 8.

The backbone starts from DINOv2 and is trained end to end. Images are stretched to a square.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

PATCH_SIZE = 16
POSITION_GRID_SIZE = 24  # the position embedding is interpolated from this grid
ATTENTION_HEAD_SIZE = 64
FEATURE_LEVEL_COUNT = 3  # evenly spaced blocks whose outputs feed the dense head
PIXEL_MEAN, PIXEL_STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
INITIAL_CLASS_BIAS = -8.0  # nearly every (candidate, class) is a negative


class CompactEncoderOutput(NamedTuple):
    """B images of G × G patches, with A = 4G² candidates each, row by row."""

    boxes: Tensor  # [B, A, 4] xyxy, normalized to the image, not clipped
    embeddings: Tensor  # [B, A, embedding_size] which a linear layer maps to class logits
    tokens: Tensor  # [B, G², width] patch tokens of the last block
    summary: Tensor  # [B, 2 × width] the class token and the mean patch token


class TransformerBlock(nn.Module):
    """A pre-norm ViT block with layer scale and stochastic depth."""

    def __init__(self, width: int, drop_path: float) -> None:
        super().__init__()
        self.drop_path = drop_path
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width, eps=1e-6), nn.LayerNorm(width, eps=1e-6)
        self.qkv, self.projection = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
        self.attention_scale, self.mlp_scale = (
            nn.Parameter(torch.ones(width)),
            nn.Parameter(torch.ones(width)),
        )

    def forward(self, tokens: Tensor) -> Tensor:
        """[B, T, width] -> [B, T, width]"""
        query, key, value = (
            part.unflatten(-1, (-1, ATTENTION_HEAD_SIZE)).transpose(1, 2)  # [B, heads, T, 64]
            for part in self.qkv(self.attention_norm(tokens)).chunk(3, -1)
        )
        attended = functional.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self._drop_samples(self.attention_scale * self.projection(attended))
        return tokens + self._drop_samples(self.mlp_scale * self.mlp(self.mlp_norm(tokens)))

    def _drop_samples(self, branch: Tensor) -> Tensor:
        if not self.training or not self.drop_path:
            return branch
        return branch * functional.dropout(branch.new_ones(branch.shape[0], 1, 1), self.drop_path)


class ConvBlock(nn.Module):
    """A ConvNeXt-style block on channels-last features."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.conv = nn.Conv2d(width, width, 5, padding=2, groups=width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, features: Tensor) -> Tensor:
        """[B, H, W, width] -> [B, H, W, width]"""
        return features + self.mlp(self.conv(features.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class DenseHead(nn.Module):
    """Predicts a class embedding and box offsets for each quarter of each patch."""

    def __init__(self, input_size: int, width: int, embedding_size: int) -> None:
        super().__init__()
        self.upsample = nn.Linear(input_size, 4 * width)
        self.blocks = nn.Sequential(ConvBlock(width), ConvBlock(width), nn.LayerNorm(width))
        self.class_mlp = nn.Sequential(nn.Linear(width, embedding_size), nn.GELU())
        self.box_mlp = nn.Sequential(nn.Linear(width, width), nn.GELU())
        self.box_output = nn.Linear(width, 4)
        nn.init.zeros_(self.box_output.weight)
        nn.init.zeros_(self.box_output.bias)

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """[B, G, G, input_size] -> embeddings [B, 4G², embedding_size], box offsets [B, 4G², 4]"""
        batch_size, grid_size = features.shape[:2]
        features = self.upsample(features).view(batch_size, grid_size, grid_size, 2, 2, -1)
        features = features.transpose(2, 3).reshape(batch_size, 2 * grid_size, 2 * grid_size, -1)
        features = self.blocks(features).flatten(1, 2)
        box_features = self.box_mlp(features)
        with torch.autocast("cuda", enabled=False):  # 16 bits would move box edges by pixels
            box_offsets = self.box_output(box_features.float())
        return self.class_mlp(features), box_offsets


class CompactEncoder(nn.Module):
    """Maps images to box candidates and patch tokens. It is independent of the label vocabulary.

    Args:
        width: Token size, a multiple of 64.
        depth: Number of transformer blocks, a multiple of 3.
        head_width: Channels of the dense head.
        embedding_size: Size of a candidate's class embedding.
        drop_path: Stochastic depth rate during training.
    """

    pixel_mean: Tensor
    pixel_std: Tensor

    def __init__(
        self,
        width: int = 384,
        depth: int = 12,
        head_width: int = 160,
        embedding_size: int = 256,
        drop_path: float = 0.0,
    ) -> None:
        super().__init__()
        self.width, self.embedding_size = width, embedding_size
        self.patch_embedding = nn.Linear(3 * PATCH_SIZE**2, width)
        self.class_token = nn.Parameter(torch.zeros(1, 1, width))
        self.position_embedding = nn.Parameter(torch.zeros(1, width, POSITION_GRID_SIZE, POSITION_GRID_SIZE))
        self.blocks = nn.ModuleList(TransformerBlock(width, drop_path) for _ in range(depth))
        self.level_norms = nn.ModuleList(nn.LayerNorm(width, eps=1e-6) for _ in range(FEATURE_LEVEL_COUNT))
        self.head = DenseHead(FEATURE_LEVEL_COUNT * width, head_width, embedding_size)
        self.register_buffer("pixel_mean", torch.tensor(PIXEL_MEAN), persistent=False)
        self.register_buffer("pixel_std", torch.tensor(PIXEL_STD), persistent=False)

    def forward(self, images: Tensor) -> CompactEncoderOutput:
        """Encode `images`: RGB [B, S, S, 3] in 0..255, of any dtype, where S is a multiple of 16."""
        batch_size, grid_size = images.shape[0], images.shape[1] // PATCH_SIZE
        pixels = (images.float() - self.pixel_mean) / self.pixel_std
        patches = pixels.reshape(batch_size, grid_size, PATCH_SIZE, grid_size, 3 * PATCH_SIZE).transpose(2, 3)
        patches = patches.reshape(batch_size, grid_size * grid_size, -1)  # [B, G², 16 × 16 × 3]
        positions = functional.interpolate(self.position_embedding, (grid_size, grid_size), mode="bilinear")
        tokens = self.patch_embedding(patches) + positions.flatten(2).transpose(1, 2)
        tokens = torch.cat([self.class_token.expand(batch_size, -1, -1), tokens], 1)  # [B, 1 + G², width]

        levels: list[Tensor] = []
        for block_count, block in enumerate(self.blocks, 1):
            tokens = block(tokens)
            if block_count % (len(self.blocks) // FEATURE_LEVEL_COUNT) == 0:
                levels.append(self.level_norms[len(levels)](tokens))
        features = torch.cat([level[:, 1:] for level in levels], -1)
        embeddings, box_offsets = self.head(features.reshape(batch_size, grid_size, grid_size, -1))

        # sinh gives small and large boxes a similar relative error, and allows a negative distance.
        distances = 0.05 * torch.sinh((box_offsets + 1.5).clamp(-3, 4))
        anchors = create_anchors(2 * grid_size, images.device)
        boxes = torch.cat([anchors - distances[..., :2], anchors + distances[..., 2:]], -1)
        class_token, patch_tokens = levels[-1][:, 0], levels[-1][:, 1:]
        summary = torch.cat([class_token, patch_tokens.mean(1)], -1)
        return CompactEncoderOutput(boxes, embeddings, patch_tokens, summary)


def create_anchors(grid_size: int, device: torch.device) -> Tensor:
    """Return the cell centers [grid_size², 2] of the unit square as (x, y), row by row."""
    centers = (torch.arange(grid_size, device=device) + 0.5) / grid_size
    return torch.stack(torch.meshgrid(centers, centers, indexing="xy"), -1).flatten(0, 1)


def convert_dinov2_weights(source: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Map the state dict of `facebook/dinov2-small` to that of a `CompactEncoder`'s backbone."""
    from timm.layers import resample_patch_embed

    kernel = resample_patch_embed(source["embeddings.patch_embeddings.projection.weight"], [PATCH_SIZE] * 2)
    positions = source["embeddings.position_embeddings"]
    grid = positions[:, 1:].mT.unflatten(2, (math.isqrt(positions.shape[1] - 1), -1))
    state = {
        "patch_embedding.weight": kernel.permute(0, 2, 3, 1).flatten(1),
        "patch_embedding.bias": source["embeddings.patch_embeddings.projection.bias"],
        "class_token": source["embeddings.cls_token"] + positions[:, :1],
        "position_embedding": functional.interpolate(
            grid, (POSITION_GRID_SIZE, POSITION_GRID_SIZE), mode="bicubic", antialias=True
        ),
    }
    layer_names = {
        "attention_norm": "norm1",
        "projection": "attention.output.dense",
        "mlp_norm": "norm2",
        "mlp.0": "mlp.fc1",
        "mlp.2": "mlp.fc2",
    }
    for index in range(sum(name.endswith("norm1.bias") for name in source)):
        block, prefix = f"blocks.{index}", f"encoder.layer.{index}"
        for kind in ("weight", "bias"):
            state[f"{block}.qkv.{kind}"] = torch.cat(
                [source[f"{prefix}.attention.attention.{name}.{kind}"] for name in ("query", "key", "value")]
            )
            for name, source_name in layer_names.items():
                state[f"{block}.{name}.{kind}"] = source[f"{prefix}.{source_name}.{kind}"]
            state[f"level_norms.{FEATURE_LEVEL_COUNT - 1}.{kind}"] = source[f"layernorm.{kind}"]
        state[f"{block}.attention_scale"] = source[f"{prefix}.layer_scale1.lambda1"]
        state[f"{block}.mlp_scale"] = source[f"{prefix}.layer_scale2.lambda1"]
    return {name: tensor.contiguous() for name, tensor in state.items()}
