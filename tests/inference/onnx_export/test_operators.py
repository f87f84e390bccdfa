"""The exported file preprocesses an image as `detect` does."""

from functools import cache

import numpy as np
import onnx.inliner
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

from sgtool.inference.onnx_export.operators import create_canvas_preprocessor, create_square_preprocessor
from sgtool.models.detectors.canvas import create_canvas
from sgtool.models.detectors.specs import resize_to_square

MAX_MEAN_PIXEL_ERROR = 0.3  # of 255


@cache
def open_session(create_function, *arguments):
    import onnxruntime  # after sgtool, which disables its telemetry

    model = onnx.inliner.inline_local_functions(create_function(*arguments).to_model_proto())
    return onnxruntime.InferenceSession(model.SerializeToString())


@settings(max_examples=15)
@given(st.integers(1, 1200), st.integers(1, 400), st.booleans(), st.sampled_from([64, 266]))
@example(1, 1, False, 64)
@example(900, 400, False, 64)
@example(901, 400, True, 64)
@example(800, 100, False, 64)
def test_canvas_matches_pillow(coffee, long_side, short_side, is_portrait, detail):
    image = Image.open(coffee).resize((short_side, long_side) if is_portrait else (long_side, short_side))
    expected_patches, *expected_layout = create_canvas(image, detail)
    patches, *layout = open_session(create_canvas_preprocessor, detail).run(
        None, {"image": np.asarray(image)}
    )
    assert np.abs(patches[0] - expected_patches.astype(np.int16)).mean() < MAX_MEAN_PIXEL_ERROR
    for actual, expected in zip(layout, expected_layout, strict=True):
        np.testing.assert_array_equal(actual[0], expected, strict=True)


@pytest.mark.parametrize("resample", [Image.Resampling.BICUBIC, Image.Resampling.BILINEAR])
@pytest.mark.parametrize("size", [(1, 1), (100, 700), (900, 320)])
def test_square_resize_matches_pillow(coffee, resample, size):
    image = Image.open(coffee).resize(size)
    (pixels,) = open_session(create_square_preprocessor, 320, resample).run(
        None, {"image": np.asarray(image)}
    )
    expected = resize_to_square(image, 320, resample).pixels
    assert np.abs(pixels[0] - expected.astype(np.int16)).mean() < MAX_MEAN_PIXEL_ERROR
