import pytest

from sgtool.training.settings import resolve_settings


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("epoch=3", "did you mean 'epochs'"),
        ("loss=hinge", "hinge"),
        ("units=0", ">= 1"),
        ("fusion=True", "backbone"),
        ("tune_backbone=true", "requires a timm backbone"),
    ],
)
def test_invalid_setting_is_refused(cli, stacks, tmp_path, setting, message):
    assert message in cli("train", stacks, "-o", tmp_path / "run", "--set", setting, status=1).err


def test_overrides_are_parsed_from_text_and_take_precedence_over_the_preset():
    settings = resolve_settings("WIDE", {"Batch-Size": "8", "cues": "Geometry, words", "teacher": "none"})
    assert (settings.batch_size, settings.cues, settings.teacher) == (8, ("geometry", "words"), None)
    assert settings.salience


def test_fine_tuning_refuses_another_relation_head(cli, stacks, tmp_path):
    error = cli("train", stacks, "-o", tmp_path / "run", "--model", "vrd", "--set", "width=48", status=1).err
    assert "width cannot change" in error and "keep_relations=false" in error
