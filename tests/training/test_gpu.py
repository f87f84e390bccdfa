"""Training on a CUDA device. `make test-gpu` runs these."""

import numpy as np
import pytest
import torch

import sgtool
from sgtool.training import appearance, loop
from tests.training.samples import load_weights, read_json_lines

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
]

SETTINGS = {"keep_relations": False, "width": 32, "epochs": 2, "min_steps": 60, "head_epochs": 1}


def train_on_gpu(dataset, output_directory, base_model, **overrides):
    """Train on the last card, which is not the default one if there are several."""
    device = f"cuda:{torch.cuda.device_count() - 1}"
    settings = SETTINGS | overrides
    return sgtool.train(
        dataset, output_directory, preset="wide", model=base_model, settings=settings, device=device
    )


@pytest.mark.parametrize("memory_fraction", [0.5, 0], ids=["resident features", "cached features"])
def test_all_stages_train_with_workers(colors, tiny_model, tmp_path, monkeypatch, memory_fraction):
    monkeypatch.setattr(appearance, "_MAX_GPU_MEMORY_FRACTION", memory_fraction)
    train_on_gpu(colors, tmp_path, tiny_model, workers=2)
    head, first, last = read_json_lines(tmp_path / "metrics.jsonl")
    assert head["stage"] == "head" and last["losses"]["relations"] < first["losses"]["relations"]
    assert all(np.isfinite(array).all() for array in load_weights(tmp_path).values())
    assert torch.cuda.current_device() == 0


def test_relation_step_does_not_wait_for_the_device(colors, tiny_model, tmp_path, monkeypatch):
    train_epoch, check_finite = loop.TrainingLoop._train_epoch, loop.TrainingLoop._check_finite

    def train_epoch_without_synchronization(self, module, scheduler, batches, epoch):
        torch.cuda.set_sync_debug_mode("error" if epoch else "default")  # the first epoch initializes state
        try:
            return train_epoch(self, module, scheduler, batches, epoch)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    def check_finite_with_synchronization(self, *arguments):
        torch.cuda.set_sync_debug_mode("default")
        check_finite(self, *arguments)

    monkeypatch.setattr(loop.TrainingLoop, "_train_epoch", train_epoch_without_synchronization)
    monkeypatch.setattr(loop.TrainingLoop, "_check_finite", check_finite_with_synchronization)
    train_on_gpu(colors, tmp_path, tiny_model, adapt_detector=False)
    assert len(read_json_lines(tmp_path / "metrics.jsonl")) == 2
