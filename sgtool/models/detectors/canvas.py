"""OWL-ViT's preprocessing: an image becomes `detail` patches in the top left corner of its 24 × 24 grid.

OWL-ViT was trained on images that fill only part of a padded square. So an image can keep its aspect ratio,
and the rest of the grid need not be computed. A panorama is also encoded in overlapping tiles.
"""

import math
from typing import NamedTuple

import numpy as np
from PIL import Image

from sgtool.models.structures import Array

PATCH_SIZE = 32  # pixels
GRID_SIZE = 24  # patches
TOKEN_SIZE = 768
PADDING_VALUE = 128
MAX_UNTILED_ASPECT_RATIO = 2.25
TILE_ASPECT_RATIO = 2.0
TILE_STRIDE = 0.6  # as a fraction of a tile's length
MAX_TILES = 6
MIN_ROWS = 4
PATCH_COUNT_WEIGHT = 3  # of the log patch count, against the log distortion of the aspect ratio


class Canvas(NamedTuple):
    """One image as V views of T = `detail` patches. View 0 is the whole image, and the others are tiles."""

    patches: Array  # uint8 [V, T, 32 × 32 × 3]
    positions: Array  # int64 [V, T] each patch's row-major index in the grid; padding comes last
    grid_sizes: Array  # float32 [V, 4] the columns and rows that the view fills, twice
    windows: Array  # float32 [V, 4] each view's box in the image


def create_canvas(image: Image.Image, detail: int) -> Canvas:
    """Cut an RGB image into `detail` patches per view."""
    tiles = compute_tiles(*image.size)
    views = [image, *(image.crop(tile) for tile in tiles.tolist())]
    patches = np.empty((len(views), detail, PATCH_SIZE * PATCH_SIZE * 3), np.uint8)
    grids = [_choose_grid(*view.size, detail) for view in views]
    for view, (columns, rows), view_patches in zip(views, grids, patches, strict=True):
        resized = view.resize(
            (columns * PATCH_SIZE, rows * PATCH_SIZE), Image.Resampling.BICUBIC, reducing_gap=3
        )
        blocks = np.asarray(resized).reshape(rows, PATCH_SIZE, columns, -1).swapaxes(1, 2)
        view_patches[: rows * columns].reshape(blocks.shape)[:] = blocks
        view_patches[rows * columns :] = PADDING_VALUE
    return Canvas(
        patches=patches,
        positions=np.stack([order_positions(columns, rows)[:detail] for columns, rows in grids]),
        grid_sizes=np.array([grid * 2 for grid in grids], np.float32),
        windows=(np.array([(0, 0, *image.size), *tiles]) / (image.size * 2)).astype(np.float32),
    )


def compute_tiles(width: int, height: int) -> np.ndarray:
    """Return a panorama's tiles [N, 4] as xyxy in pixels. An image of ordinary shape has none."""
    if height > width:
        return compute_tiles(height, width)[:, [1, 0, 3, 2]]
    if width <= MAX_UNTILED_ASPECT_RATIO * height:
        return np.zeros((0, 4), int)
    length = math.ceil(max(TILE_ASPECT_RATIO * height, width / (1 + TILE_STRIDE * (MAX_TILES - 1))))
    tile_count = 1 + math.ceil((width - length) / (TILE_STRIDE * length))
    starts = np.linspace(0, width - length, tile_count, dtype=int)
    return np.array([(start, 0, start + length, height) for start in starts])


def _choose_grid(width: int, height: int, detail: int) -> tuple[int, int]:
    """Return the (columns, rows) that use many of the `detail` patches and distort the image little."""

    def compute_cost(grid: tuple[int, int]) -> float:
        columns, rows = grid
        return abs(math.log(columns / rows * height / width)) - PATCH_COUNT_WEIGHT * math.log(rows * columns)

    return min(list_grids(detail), key=compute_cost)


def list_grids(detail: int) -> list[tuple[int, int]]:
    """Return the candidate (columns, rows) of at most `detail` patches."""
    return [(min(GRID_SIZE, detail // rows), rows) for rows in range(MIN_ROWS, GRID_SIZE + 1)]


def order_positions(columns: int, rows: int) -> np.ndarray:
    """Return all grid positions: those within `columns` × `rows` first, each group in row-major order."""
    row, column = np.divmod(np.arange(GRID_SIZE**2), GRID_SIZE)
    return np.argsort((row >= rows) | (column >= columns), kind="stable")
