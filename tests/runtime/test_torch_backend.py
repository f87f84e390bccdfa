"""The batched path that a GPU takes, run on the CPU and on meta tensors."""

import pytest
import torch
from PIL import Image
from torch._subclasses.fake_tensor import FakeTensorMode

import sgtool
from sgtool import SceneGraph, SceneObject, SgtoolError
from sgtool.inference.features import FeatureExtractor
from sgtool.inference.predictor import Predictor
from sgtool.inference.preprocessing import ImageRequest
from sgtool.models.assembly import choose_pair_counts
from sgtool.models.detectors.owl_vit import EncoderBlock
from sgtool.models.postprocess import PostProcessOptions
from sgtool.runtime import devices
from sgtool.runtime.torch_backend import TorchBackend
from tests.runtime.samples import COFFEE_BOXES, create_crowd, load_batched_model


@pytest.mark.parametrize(
    ("name", "input_boxes", "task"),
    [("default", None, "sgdet"), ("vrd", None, "sgdet"), ("default", COFFEE_BOXES, "sgcls")],
)
def test_model_keeps_tensors_on_the_device_and_reads_none_on_the_host(
    coffee, monkeypatch, name, input_boxes, task
):
    model, request = load_batched_model(name), ImageRequest("image", coffee, input_boxes, task)
    model.backend = TorchBackend("meta")
    predictor = model.get_predictor(request)
    arrays = predictor.preprocess(request).arrays
    counts = choose_pair_counts(model.checkpoint.config, 10, [arrays.input_boxes] if input_boxes else [])
    batch = model.backend.upload_batch([arrays, arrays])
    monkeypatch.setattr(torch, "equal", lambda *_: True)  # the convergence check of NMS
    # A meta tensor has no values to branch on, and under this mode cannot be mixed with a CPU tensor.
    with FakeTensorMode(allow_non_fake_inputs=True):
        output = predictor.run_model(batch, counts)
    tensors = [tensor for tensor in output if tensor is not None]
    assert {tensor.device.type for tensor in tensors} == {"meta"}
    assert {tensor.dtype for tensor in tensors} == {torch.float32, torch.int64, torch.bool}
    assert output.relation_scores.shape[::2] == (2, len(model.predicates))


def test_residual_stream_stays_in_float32_under_mixed_precision():
    block, dtypes = EncoderBlock(), []
    block.contract.register_forward_hook(lambda module, inputs, output: dtypes.append(output.dtype))
    with torch.autocast("cpu", torch.bfloat16):
        assert (block(torch.randn(1, 3, 768)).dtype, dtypes) == (torch.float32, [torch.bfloat16])


@pytest.mark.parametrize("name", ["vrd", "default"])
def test_batched_torch_and_compiled_int8_agree_on_the_top_relation(coffee, astronaut, name):
    images = [Image.open(coffee), Image.open(coffee).resize((300, 200))]
    if name == "vrd":  # for the default model, int8 rounding swaps the astronaut's jacket and helmet
        images.insert(1, Image.open(astronaut))
    requests, selection = [ImageRequest(None, image) for image in images], PostProcessOptions(top=1)
    compiled = sgtool.load_model(name, device="cpu").predict(requests, selection)
    for actual, expected in zip(compiled, load_batched_model(name).predict(requests, selection), strict=True):
        assert actual.triplets() == expected.triplets() != []
        assert actual.relations[0].score == pytest.approx(expected.relations[0].score, abs=0.15)


def test_batched_torch_and_compiled_heads_give_the_same_graphs_from_the_same_features(coffee, astronaut):
    model, paths = sgtool.load_model(device="cpu"), [coffee, astronaut, coffee.with_name("photographer.jpg")]
    features = FeatureExtractor(model.detectors[0].encoder, "cpu").extract(paths)
    requests = [
        ImageRequest(path.name, path, features=each) for path, each in zip(paths, features, strict=True)
    ]
    batched = load_batched_model().predict(requests, PostProcessOptions())
    for path, expected in zip(paths, batched, strict=True):
        actual = model(path)
        assert actual.triplets() == expected.triplets() != []
        assert actual.relations[0].score == pytest.approx(expected.relations[0].score, abs=1e-3)


def test_mixed_batches_keep_order_errors_and_single_image_results(tiny_model, coffee, astronaut, tmp_path):
    model, errors = load_batched_model(tiny_model), []
    model.backend.memory_budget = 200 * 2**20  # three images per batch
    requests = [
        ImageRequest("detected", coffee),
        ImageRequest("missing", tmp_path / "missing.jpg"),
        ImageRequest("input boxes", coffee, COFFEE_BOXES),
        ImageRequest("other", astronaut),
        ImageRequest("no boxes", coffee, SceneGraph(objects=[], relations=[])),
        ImageRequest("detected again", coffee),
    ]
    graphs = list(model.predict(requests, PostProcessOptions(), errors.append))
    assert len(errors) == 1 and "missing.jpg" in str(errors[0])
    del requests[1]
    for request, graph in zip(requests, graphs, strict=True):
        (expected,) = model.predict([request], PostProcessOptions())
        assert (graph.image, graph.triplets()) == (request.name, expected.triplets())
    assert graphs[0].relations and graphs[0].triplets() != graphs[2].triplets()


def record_batch_sizes(monkeypatch, max_batch_size=None):
    """Record the size of each forward pass. A larger one than `max_batch_size` runs out of memory."""
    batch_sizes, run_model = [], Predictor.run_model

    def run_and_record(predictor, batch, counts):
        batch_size = len(batch.input_boxes.boxes)
        if max_batch_size is not None and batch_size > max_batch_size:
            raise torch.OutOfMemoryError
        batch_sizes.append(batch_size)
        return run_model(predictor, batch, counts)

    monkeypatch.setattr(Predictor, "run_model", run_and_record)
    return batch_sizes


def test_batch_size_shrinks_with_the_pair_count(tiny_model, monkeypatch):
    batch_sizes, model = record_batch_sizes(monkeypatch), load_batched_model(tiny_model)
    model.backend.memory_budget = 512 * 2**20
    for object_count in (2, 64):
        request = ImageRequest("crowd", None, create_crowd(object_count))
        assert len(list(model.predict([request] * 8, PostProcessOptions()))) == 8
    assert batch_sizes == [8, 3, 3, 2]


def test_out_of_memory_halves_the_batch(tiny_model, monkeypatch):
    batch_sizes, model = record_batch_sizes(monkeypatch, max_batch_size=2), load_batched_model(tiny_model)
    requests = [ImageRequest(str(index), None, COFFEE_BOXES) for index in range(5)]
    assert [graph.image for graph in model.predict(requests, PostProcessOptions())] == list("01234")
    assert batch_sizes == [2, 1, 2]


def test_out_of_memory_on_one_image_names_the_remedy(tiny_model, monkeypatch):
    record_batch_sizes(monkeypatch, max_batch_size=0)
    boxes = SceneGraph(objects=[SceneObject("cup", (0, 0, 9, 9))], relations=[])
    with pytest.raises(SgtoolError, match="too little free memory"):
        list(load_batched_model(tiny_model).predict([ImageRequest("a", None, boxes)], PostProcessOptions()))


def test_auto_does_not_choose_mps(monkeypatch):
    monkeypatch.setattr(devices, "_has_cuda_driver", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(torch.mps, "is_available", lambda: True)
    assert (devices.resolve_device("auto"), devices.resolve_device("mps")) == ("cpu", "mps")
