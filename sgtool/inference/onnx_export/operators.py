"""The exported file's first and last steps, in ONNX operators.

A function under `@script` is translated, not run. The names that it takes from its enclosing scope become
constants.
"""
# mypy: ignore-errors

import numpy as np
from onnxscript import BOOL, DOUBLE, FLOAT, INT64, UINT8, OnnxFunction, script
from onnxscript import opset23 as op
from PIL import Image

from sgtool.models.detectors import EncoderSpec, canvas
from sgtool.models.detectors.canvas import PATCH_SIZE

ImageInput = UINT8["height", "width", 3]
Floats, Integers, Mask, Pixels = FLOAT[...], INT64[...], BOOL[...], UINT8[...]

_RESIZE_MODES = {Image.Resampling.BICUBIC: "cubic", Image.Resampling.BILINEAR: "linear"}


def create_preprocessor(encoder: EncoderSpec) -> OnnxFunction:
    """Return `encoder.preprocess` as a function from an image to the encoder's inputs for a batch of one."""
    factories = {canvas.create_canvas: create_canvas_preprocessor}
    factory = factories.get(encoder.preprocess.func, create_square_preprocessor)
    return factory(**encoder.preprocess.keywords)


def create_square_preprocessor(size: int, resample: Image.Resampling, **_: object) -> OnnxFunction:
    """Return the counterpart of `specs.resize_to_square`."""
    output_shape, resize = np.array([1, size, size, 3]), _create_resizer(resample)

    @script(default_opset=op)
    def resize_to_square(image: ImageInput) -> Pixels:
        return resize(image, output_shape)

    return resize_to_square


def create_canvas_preprocessor(detail: int) -> OnnxFunction:
    """Return the counterpart of `canvas.create_canvas`."""
    # Each table has one row per candidate grid.
    columns, rows = np.array(canvas.list_grids(detail)).T
    positions = np.stack([canvas.order_positions(*grid)[:detail] for grid in zip(columns, rows, strict=True)])
    grid_sizes = np.stack([columns, rows] * 2, 1).astype(np.float32)
    aspect_ratios, size_bonuses = columns / rows, canvas.PATCH_COUNT_WEIGHT * np.log(rows * columns)
    resized_shapes = np.stack(np.broadcast_arrays(1, PATCH_SIZE * rows, PATCH_SIZE * columns, 3), 1)
    block_shapes = np.stack(np.broadcast_arrays(rows, PATCH_SIZE, columns, 3 * PATCH_SIZE), 1)
    paddings = np.outer(detail - rows * columns, [0, 1])
    patches_shape, padding_value = (
        np.array([1, 1, -1, 3 * PATCH_SIZE**2]),
        np.array(canvas.PADDING_VALUE, np.uint8),
    )
    resize, compute_views = _create_resizer(Image.Resampling.BICUBIC), _create_view_calculator()

    @script()
    def cut_patches(pixels: Pixels, grid_index: Integers) -> Pixels:
        blocks = op.Reshape(resize(pixels, resized_shapes[grid_index]), block_shapes[grid_index])
        patches = op.Reshape(op.Transpose(blocks, perm=[0, 2, 1, 3]), patches_shape)
        return op.Pad(patches, paddings[grid_index], padding_value, [2])  # [1, 1, detail, 32 × 32 × 3]

    @script()
    def create_canvas(image: ImageInput) -> tuple[Pixels, Integers, Floats, Floats]:
        size = op.Cast(op.Gather(op.Shape(image), [1, 0]), to=DOUBLE.dtype)  # width, height
        tile_count, starts, extents = compute_views(size)
        costs = op.Abs(op.Log(aspect_ratios * extents[:, 1:] / extents[:, :1])) - size_bonuses
        grid_indices = op.ArgMin(costs, axis=1, keepdims=0)  # [V]

        first, last = op.Cast(starts, to=INT64.dtype), op.Cast(starts + extents, to=INT64.dtype)
        patches = cut_patches(image, grid_indices[0])
        for tile_index in range(tile_count):
            tile = op.Slice(image, first[tile_index + 1], last[tile_index + 1], [1, 0])
            patches = op.Concat(patches, cut_patches(tile, grid_indices[tile_index + 1]), axis=1)
        windows = op.Cast(op.Concat(starts / size, (starts + extents) / size, axis=1), to=FLOAT.dtype)
        grid_indices = op.Unsqueeze(grid_indices, [0])
        return patches, positions[grid_indices], grid_sizes[grid_indices], op.Unsqueeze(windows, [0])

    return create_canvas


def _create_view_calculator() -> OnnxFunction:
    """Return the counterpart of `canvas.compute_tiles`, with the whole image as view 0."""
    # Arrays keep 64 bits, where a bare float would become float32.
    stride, max_span = np.array(canvas.TILE_STRIDE), np.array(1 + canvas.TILE_STRIDE * (canvas.MAX_TILES - 1))
    tile_ratio, max_untiled_ratio = (
        np.array(canvas.TILE_ASPECT_RATIO),
        np.array(canvas.MAX_UNTILED_ASPECT_RATIO),
    )

    @script()
    def compute_views(size: DOUBLE[2]) -> tuple[Integers, DOUBLE[...], DOUBLE[...]]:
        long_side, short_side = op.ReduceMax(size, keepdims=0), op.ReduceMin(size, keepdims=0)
        length = op.Ceil(op.Max(tile_ratio * short_side, long_side / max_span))
        is_panorama = long_side > max_untiled_ratio * short_side
        tile_count = op.Where(is_panorama, 1 + op.Ceil((long_side - length) / (stride * length)), 0)
        tile_indices = op.Unsqueeze(op.Range(0, tile_count, 1), [1])
        offsets = op.Floor(tile_indices * (long_side - length) / (tile_count - 1))
        starts = op.Pad(op.Where(size == long_side, offsets, 0), [1, 0, 0, 0])  # [V, 2]
        is_tile = op.Unsqueeze(op.Range(0, tile_count + 1, 1), [1]) > 0
        extents = op.Where((size == long_side) & is_tile, length, size)  # [V, 2]
        return op.Cast(tile_count, to=INT64.dtype), starts, extents

    return compute_views


def _create_resizer(resample: Image.Resampling) -> OnnxFunction:
    """Return Pillow's antialiased resize, from [H, W, 3] to a shape [1, H', W', 3]."""
    mode = _RESIZE_MODES[resample]

    @script()
    def resize(pixels: Pixels, shape: Integers) -> Pixels:
        batch = op.Unsqueeze(pixels, [0])
        return op.Resize(
            batch, None, None, shape, mode=mode, cubic_coeff_a=-0.5, antialias=1, exclude_outside=1
        )

    return resize


@script()
def extract_graph(
    image: ImageInput,
    boxes: Floats,
    labels: Integers,
    object_scores: Floats,
    object_mask: Mask,
    relations: Integers,
    scores: Floats,
    relation_mask: Mask,
) -> tuple[Floats, Integers, Floats, Integers, Floats]:
    """Remove the batch axis and the padding, and scale the boxes to pixels."""
    scale = op.Cast(op.Gather(op.Shape(image), [1, 0, 1, 0]), to=FLOAT.dtype)
    return (
        op.Compress(boxes[0] * scale, object_mask[0], axis=0),
        op.Compress(labels[0], object_mask[0], axis=0),
        op.Compress(object_scores[0], object_mask[0], axis=0),
        op.Compress(relations[0], relation_mask[0], axis=0),
        op.Compress(scores[0], relation_mask[0], axis=0),
    )
