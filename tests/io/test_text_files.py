"""JSON error messages."""

import pytest

from sgtool import SceneGraph, SgtoolError
from sgtool.io.text_files import decode_json


@pytest.mark.parametrize("opening", ["[", '{"a":'])
@pytest.mark.parametrize("depth", [2000, 1_000_000])
def test_deep_nesting_is_named_whether_or_not_the_stack_overflows(opening, depth):
    with pytest.raises(SgtoolError, match=r"^a\.json: is nested too deeply"):
        decode_json('{"x":' + opening * depth, SceneGraph, "a.json")
