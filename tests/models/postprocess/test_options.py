"""Validation of the postprocessing options and of the `postprocess` section of a configuration."""

import msgspec
import pytest

from sgtool import SgtoolError
from sgtool.models.postprocess import PostProcessOptions
from sgtool.models.postprocess_config import PostProcessConfig


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("top", -1),
        ("per_pair", 0),
        ("min_score", 1.5),
        ("min_score", float("nan")),
        ("min_object_score", -0.1),
    ],
)
def test_error_names_the_keyword_and_its_value(name, value):
    with pytest.raises(SgtoolError, match=f"`{name}={value}`"):
        PostProcessOptions(**{name: value})


@pytest.mark.parametrize("section", [{"repeat_decay": 2}, {"duplicates": {"nested_iou": -1}}])
def test_out_of_range_threshold_is_rejected(section):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(section, PostProcessConfig)
