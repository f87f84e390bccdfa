import json
import os
import shutil

import numpy as np
import pytest

from sgtool.models.checkpoint import (
    Checkpoint,
    quantize_tensors,
    read_checkpoint,
    write_checkpoint,
)
from sgtool.models.config import FORMAT_VERSION
from sgtool.utils.files import get_bundled_model_directory


def edit_config(**changes):
    return lambda directory: (directory / "config.json").write_text(
        json.dumps(json.loads((directory / "config.json").read_text()) | changes)
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda directory: (directory / "model.safetensors").unlink(), "has no model.safetensors"),
        (
            lambda directory: os.truncate(directory / "model.safetensors", 100_000),
            "model.safetensors: is damaged",
        ),
        (lambda directory: os.truncate(directory / "config.json", 100), "config.json: is damaged"),
        (edit_config(version=FORMAT_VERSION + 1), "upgrade sgtool"),
        (edit_config(labels=["cup"]), "disagree"),
        (edit_config(postprocess={"treshold_step": 0.1}), "unknown field `treshold_step`"),
        (edit_config(parts={"width": 32}), "do not fit"),
    ],
)
def test_damaged_model_directory_is_reported(cli, coffee, tmp_path, damage, message):
    damage(directory := shutil.copytree(get_bundled_model_directory("vrd"), tmp_path / "model"))
    assert message in cli("detect", coffee, "--model", directory, status=1).err


def test_quantized_tensors_are_read_back_within_half_a_step(tiny_model, tmp_path):
    original = read_checkpoint(tiny_model)
    write_checkpoint(Checkpoint(tmp_path, original.config, quantize_tensors(original.tensors)))
    quantized = read_checkpoint(tmp_path)
    assert quantized.tensors["encoder.patch_embedding.weight"].dtype == np.int8
    actual, expected = quantized.get_tensors("encoder"), original.get_tensors("encoder")
    assert actual.keys() == expected.keys()
    for key, array in expected.items():
        assert actual[key].dtype == np.float32
        np.testing.assert_allclose(actual[key], array, atol=np.abs(array).max() / 253)
