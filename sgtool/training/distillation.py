"""Distills SigLIP's whole-image label scores into a linear map of OWL-ViT's features."""

import logging
from collections.abc import Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch import Tensor
from torch.nn.functional import normalize

from sgtool.io.images import read_image
from sgtool.models.checkpoint import CONFIG_FILENAME, WEIGHTS_FILENAME
from sgtool.models.detectors.heads import compute_text_logits
from sgtool.models.detectors.trained_head import TrainedHead
from sgtool.runtime.cache import compute_file_fingerprint, compute_fingerprint, read_entry, write_entry
from sgtool.runtime.devices import count_cpu_cores
from sgtool.runtime.hub import download_files, guard_model_loading
from sgtool.training.feature_cache import FEATURE_CACHE_VERSION, FeatureCache, convert_features
from sgtool.training.settings import TrainingSettings
from sgtool.utils.parallel import map_in_threads
from sgtool.utils.progress import show_progress

logger = logging.getLogger("sgtool")

_TOKENIZER_FILENAME = "tokenizer.json"
_PROMPT_LENGTH = 64  # tokens, as in SigLIP's training
_BATCH_SIZE = 16
_RIDGE_PENALTIES = [10 ** (exponent / 2) for exponent in range(2, 10)]


@torch.no_grad()
def distill_teacher(
    head: TrainedHead,
    labels: Sequence[str],
    paths: Sequence[Path],
    cache: FeatureCache,
    settings: TrainingSettings,
) -> None:
    """Set the head's `teacher_weight` and `teacher_bias` by ridge regression.

    Args:
        head: The head, on the CPU.
        labels: Its labels.
        paths: At least two images, of which `settings.teacher_photos` are used.
        cache: OWL-ViT's features.
        settings: `teacher` names a SigLIP model on the hub.
    """
    paths = sorted(paths, key=lambda path: compute_fingerprint(path.name))[: settings.teacher_photos]
    teacher = _Teacher(str(settings.teacher), cache.device)
    scores = teacher.embed_images(paths) @ teacher.embed_labels(labels).T  # [images, labels]
    scores -= scores.mean(1, keepdim=True)
    targets = (scores - scores.mean(0)) / scores.std(0).clamp(min=1e-6)

    cache.fill(paths)
    input_batches = []
    for batch_paths in batched(paths, _BATCH_SIZE):
        features = convert_features(cache.read_batch(batch_paths), torch.device("cpu"))
        input_batches.append(
            head.compute_image_descriptor(features, compute_text_logits(features, head.competitors))
        )
    inputs = torch.cat(input_batches)
    mean, deviation = inputs.mean(0), inputs.std(0).clamp(min=1e-3)
    weight, error = fit_ridge_regression((inputs - mean) / deviation, targets)
    weight = weight / deviation[:, None]
    head.teacher_weight.copy_(weight.T)
    head.teacher_bias.copy_(-mean @ weight)
    logger.info(
        "the head explains %.0f%% of the teacher's variance on %d images", 100 * (1 - error), len(paths)
    )


def fit_ridge_regression(inputs: Tensor, targets: Tensor) -> tuple[Tensor, float]:
    """Fit centered `inputs` [N, F] to `targets` [N, C], with the penalty of least leave-one-out error.

    Returns:
        The weights [F, C] and that mean squared error.
    """
    left_vectors, singular_values, right_vectors = torch.linalg.svd(inputs, full_matrices=False)
    projected_targets = left_vectors.T @ targets

    def compute_error(penalty: float) -> float:
        shrinkage = singular_values**2 / (singular_values**2 + penalty)
        residuals = targets - (left_vectors * shrinkage) @ projected_targets
        leverages = 1 / len(inputs) + left_vectors**2 @ shrinkage
        return float((residuals / (1 - leverages)[:, None]).square().mean())

    penalty = min(_RIDGE_PENALTIES, key=compute_error)
    weight = (right_vectors.T * (singular_values / (singular_values**2 + penalty))) @ projected_targets
    return weight, compute_error(penalty)


class _Teacher:
    """A SigLIP model. Its embeddings are unit vectors, returned on the CPU."""

    def __init__(self, name: str, device: torch.device) -> None:
        self._name, self._device = name, device
        directory = download_files(name, [CONFIG_FILENAME, WEIGHTS_FILENAME, _TOKENIZER_FILENAME])
        with guard_model_loading(name):
            self._tokenizer = transformers.PreTrainedTokenizerFast(
                tokenizer_file=str(directory / _TOKENIZER_FILENAME), pad_token="</s>"
            )
            model: Any = transformers.SiglipModel.from_pretrained(directory, use_safetensors=True)
        self._model = model.to(device).eval()

    def embed_labels(self, labels: Sequence[str]) -> Tensor:
        prompts = [f"a photo of a {label.lower()}" for label in labels]
        token_ids = self._tokenizer(
            prompts, padding="max_length", max_length=_PROMPT_LENGTH, truncation=True, return_tensors="pt"
        )["input_ids"].to(self._device)
        outputs = [self._model.text_model(batch).pooler_output for batch in token_ids.split(_BATCH_SIZE)]
        return normalize(torch.cat(outputs)).cpu()

    def embed_images(self, paths: Sequence[Path]) -> Tensor:
        directory = f"features/v{FEATURE_CACHE_VERSION}-{compute_fingerprint(self._name, self._device.type)}"
        keys = {path: f"{directory}/{compute_file_fingerprint(path)}" for path in paths}
        contents = {path: content for path, key in keys.items() if (content := read_entry(key))}
        missing_paths = [path for path in paths if path not in contents]
        images = zip(
            missing_paths, map_in_threads(self._read_pixels, missing_paths, count_cpu_cores()), strict=True
        )
        for batch in batched(show_progress(images, "running the teacher", len(missing_paths)), _BATCH_SIZE):
            batch_paths, arrays = zip(*batch, strict=True)
            pixels = torch.from_numpy(np.stack(arrays)).to(self._device).permute(0, 3, 1, 2) / 127.5 - 1
            embeddings = normalize(self._model.vision_model(pixels).pooler_output).cpu().numpy()
            for path, embedding in zip(batch_paths, embeddings, strict=True):
                contents[path] = embedding.tobytes()
                write_entry(keys[path], contents[path])
        return torch.from_numpy(np.stack([np.frombuffer(contents[path], np.float32) for path in paths]))

    def _read_pixels(self, path: Path) -> np.ndarray:
        size = self._model.config.vision_config.image_size
        return np.asarray(read_image(path, size).pixels.resize((size, size), Image.Resampling.BICUBIC))
