"""Inference on a real CUDA device, against float32 torch on the CPU."""

import numpy as np
import pytest
import torch
from PIL import Image

import sgtool
from sgtool.inference.features import FeatureExtractor
from sgtool.inference.predictor import Model, ModelOptions
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.checkpoint import read_checkpoint
from sgtool.models.detectors import create_compact_spec
from sgtool.models.postprocess import PostProcessOptions
from sgtool.runtime.torch_backend import MAX_BATCH_SIZE
from tests.runtime.samples import COFFEE_BOXES, create_crowd, load_batched_model
from tests.tiny_model import create_tiny_checkpoint

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")]


@pytest.mark.parametrize("name", ["default", "vrd"])
def test_float16_agrees_with_the_cpu_on_the_top_relation(coffee, astronaut, name):
    panorama = Image.new("RGB", (2000, 400), "grey")
    panorama.paste(Image.open(coffee), (700, 0))
    requests = [
        ImageRequest("coffee", coffee),
        ImageRequest("astronaut", astronaut),
        ImageRequest("input boxes", coffee, COFFEE_BOXES),
        ImageRequest("hidden labels", coffee, COFFEE_BOXES, "sgcls"),
    ]
    if name == "default":  # `vrd` finds no relation in it
        requests.append(ImageRequest("panorama", panorama))
    selection = PostProcessOptions(top=1, min_score=0.01)
    on_gpu = sgtool.load_model(name, device="cuda").predict(requests, selection)
    for actual, expected in zip(on_gpu, load_batched_model(name).predict(requests, selection), strict=True):
        assert actual.triplets() == expected.triplets() != [], actual.image
        assert actual.relations[0].score == pytest.approx(expected.relations[0].score, abs=0.03), actual.image


def test_concurrent_batches_keep_their_order_and_results(coffee, astronaut):
    model, paths = sgtool.load_model(device="cuda"), [coffee, astronaut, astronaut]
    expected = {path: model(path, top=1) for path in paths}
    requests = [ImageRequest(str(index), paths[index % 3]) for index in range(5 * MAX_BATCH_SIZE + 7)]
    for request, graph in zip(requests, model.predict(requests, PostProcessOptions(top=1)), strict=True):
        assert (graph.image, graph.triplets()) == (request.name, expected[request.source].triplets())
        assert graph.relations[0].score == pytest.approx(
            expected[request.source].relations[0].score, abs=0.03
        )


def test_batched_feature_extraction_agrees_with_the_cpu(tiny_model, coffee, astronaut):
    encoder, paths = create_compact_spec(read_checkpoint(tiny_model)), [coffee, astronaut] * 3
    on_gpu, on_cpu = (FeatureExtractor(encoder, device).extract(paths) for device in ("cuda:0", "cpu:0"))
    for actual, expected in zip(on_gpu, on_cpu, strict=True):
        assert {array.dtype for array in actual} == {np.dtype(np.float32)}
        np.testing.assert_allclose(actual.tokens, expected.tokens, atol=0.03)
        np.testing.assert_allclose(actual.boxes, expected.boxes, atol=0.02)


def test_dual_masks_on_4096_pairs_stay_within_the_memory_budget(tmp_path):
    checkpoint = create_tiny_checkpoint(tmp_path, cues=("masks",), backbone=None)
    model = Model(checkpoint, ModelOptions(device="cuda"))
    model.backend.memory_budget = 4 * 2**30
    baseline = torch.cuda.memory_allocated()
    torch.cuda.reset_peak_memory_stats()
    graphs = list(
        model.predict([ImageRequest("crowd", None, create_crowd(65))] * 32, PostProcessOptions(5, 0))
    )
    assert [len(graph.relations) for graph in graphs] == [5] * 32
    assert torch.cuda.max_memory_allocated() - baseline < model.backend.stream_count * 4 * 2**30


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_second_device_allocates_nothing_on_the_first(tiny_model, coffee):
    torch.cuda.reset_peak_memory_stats(0)
    baseline = torch.cuda.memory_allocated(0)
    assert sgtool.load_model(tiny_model, device="cuda:1")(coffee).relations
    assert torch.cuda.max_memory_allocated(0) == baseline
