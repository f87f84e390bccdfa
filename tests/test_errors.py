"""Values in messages have a bounded length."""

import numpy as np
import pytest

from sgtool.errors import format_names, format_value


@pytest.mark.parametrize(
    "value", ["x" * 10**5, b"x" * 10**5, [["x" * 999] * 999] * 999, np.zeros((99, 99))], ids=type
)
def test_large_value_is_abbreviated_to_one_line(value):
    text = format_value(value)
    assert len(text) <= 120 and "\n" not in text


def test_names_beyond_the_limit_are_counted():
    assert format_names(["a", "b", "c"], limit=2) == "'a', 'b' and 1 more"
