"""Library messages name keywords, and the command line shows them as flags."""

import pytest

import sgtool
from sgtool.cli.messages import format_for_cli


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`min_score=2` is out of range", "--min-score 2 is out of range"),
        ("pass `overwrite=True` or `track=False`", "pass --overwrite or --no-track"),
        ("`class_names` requires `boxes`", "--class-names requires --boxes"),
        ("`device='cuda:1'`, `objects='hard hat'`", "--device cuda:1, --objects 'hard hat'"),
        ("run `sgtool graph` or `unknown=1`", "run `sgtool graph` or `unknown=1`"),
    ],
)
def test_keywords_become_flags(message, expected):
    assert format_for_cli(message) == expected


def test_one_error_names_the_keyword_in_python_and_the_flag_in_the_cli(cli, coffee):
    with pytest.raises(sgtool.SgtoolError, match="`fps=-1` is out of range"):
        sgtool.detect(coffee, fps=-1)
    assert "--fps -1.0 is out of range" in cli("detect", coffee, "--fps", -1, status=1).err
