"""transformers detectors, with published and with random weights."""

import json
import shutil

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from sgtool import load_model
from sgtool.models.config import OWL_VIT
from sgtool.models.detectors.pretrained import load_pretrained
from sgtool.models.text_encoder import encode_text
from sgtool.models.vocabulary import embed_texts
from sgtool.models.weights import to_tensors
from sgtool.runtime.hub import download_snapshot
from sgtool.runtime.trees import stack_arrays
from tests.graph_output import compute_best_iou, parse_objects
from tests.models.detectors.samples import ASTRONAUT, BOXES, COFFEE, forbid_network, write_dataset

DETR = "facebook/detr-resnet-50"
TINY = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}


@torch.inference_mode()
def encode_images(detector, *images):
    """Return each image's boxes and class features, from one batch."""
    features = detector.eval()(to_tensors(stack_arrays([detector.preprocess(image) for image in images])))
    return list(zip(features.boxes.numpy(), features.class_features.numpy(), strict=True))


@pytest.fixture(scope="module")
def owl_vit_directory():
    return download_snapshot(OWL_VIT, ["*.json", "*.txt", "*.safetensors"])


@pytest.fixture(scope="module")
def detector_directory(tmp_path_factory, owl_vit_directory):
    """Directories of detectors with random weights."""
    directory, t = tmp_path_factory.mktemp("tiny"), transformers
    names = {"id2label": {0: "N/A", 1: "cup", 2: "couch"}}
    layers = {
        "encoder_layers": 1,
        "decoder_layers": 1,
        "d_model": 32,
        "encoder_ffn_dim": 8,
        "decoder_ffn_dim": 8,
    }
    stem = t.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    size = {"shortest_edge": 32, "longest_edge": 512}
    torch.manual_seed(0)
    owlv2 = t.Owlv2Config(
        text_config=TINY, vision_config={**TINY, "image_size": 64, "patch_size": 8}, projection_dim=16
    )
    owl = t.Owlv2ForObjectDetection(owlv2)
    for parameter in [*owl.box_head.parameters(), *owl.class_head.parameters()]:
        torch.nn.init.normal_(parameter, std=0.05)
    yolos = t.YolosForObjectDetection(t.YolosConfig(**TINY, **names, image_size=[32, 64]))
    yolos.class_labels_classifier.layers[-1].bias.data = torch.tensor([1.0, 1.5, 0, 0])
    for name, parts in {
        "owlv2": [
            owl,
            t.Owlv2ImageProcessor(size={"height": 64, "width": 64}),
            t.AutoTokenizer.from_pretrained(owl_vit_directory),
        ],
        "yolos": [yolos, t.YolosImageProcessor(size=size)],
        "conditional": [
            t.ConditionalDetrForObjectDetection(
                t.ConditionalDetrConfig(backbone_config=stem, num_queries=20, **layers, **names)
            ),
            t.ConditionalDetrImageProcessor(size=size),
        ],
        "headless": [t.YolosModel(t.YolosConfig(**TINY)), t.YolosImageProcessor(size=size)],
        "classifier": [t.ResNetForImageClassification(stem)],
    }.items():
        for part in parts:
            part.save_pretrained(directory / name)
    return directory


def test_cached_detr_runs_without_the_network(cli, monkeypatch):
    classes = list(filter(None, load_pretrained(DETR).classes))
    assert len(classes) == 80 and "N/A" not in classes
    embed_texts(list(classes))
    forbid_network(monkeypatch)
    graph = json.loads(cli("detect", COFFEE, "--detector", DETR).out)
    assert compute_best_iou(graph["objects"], "cup", BOXES[COFFEE]["cup"]) > 0.7
    assert "dining table" in [node["label"] for node in graph["objects"]]  # not one of the model's labels
    assert graph["relations"]


def test_owl_vit_directory_accepts_any_labels(cli, owl_vit_directory):
    detected = parse_objects(
        cli("detect", COFFEE, "--detector", owl_vit_directory, "--objects", "Saucer,giraffe")
    )
    assert {node["label"] for node in detected} == {"Saucer"}
    assert compute_best_iou(detected, "Saucer", BOXES[COFFEE]["plate"]) > 0.7


@pytest.mark.parametrize("size", [(120, 60), (50, 100)])
def test_owlv2_boxes_are_relative_to_the_unpadded_image(detector_directory, size):
    image, words = Image.open(COFFEE).resize(size), ["cup", "dining table"]
    model = load_pretrained(str(detector_directory / "owlv2"))
    ((boxes, embeddings),) = encode_images(model, image)
    logits = embeddings[:, :-1] @ encode_text(model.tokenizer, model.network.base_model, words).T
    probabilities = 1 / (1 + np.exp(-logits - embeddings[:, -1:]))
    with torch.no_grad():
        tokens = model.tokenizer(words, padding=True, return_tensors="pt")
        outputs = model.network(**tokens, **model.processor(image, return_tensors="pt"))
    (reference,) = model.processor.post_process_object_detection(outputs, 0, [size[::-1]])
    assert reference["boxes"].max() > 1.5 * min(size)  # some lie in the padding
    np.testing.assert_allclose(boxes * (size * 2), reference["boxes"].numpy().clip(0, size * 2), atol=1e-3)
    np.testing.assert_allclose(probabilities.max(1), reference["scores"], atol=1e-5)


@pytest.mark.parametrize("kind", ["yolos", "conditional"])
def test_detr_variants_score_as_their_processors_do(detector_directory, kind):
    image, model = Image.open(COFFEE).resize((60, 40)), load_pretrained(str(detector_directory / kind))
    ((_, probabilities),) = encode_images(model, image)
    with torch.no_grad():
        outputs = model.network(**model.processor(image, return_tensors="pt"))
    (reference,) = model.processor.post_process_object_detection(outputs, 0)
    assert probabilities.shape[1] == 3
    assert probabilities.max() == pytest.approx(reference["scores"].max().item())


def test_batched_features_equal_single_image_features(detector_directory):
    detector = load_pretrained(str(detector_directory / "yolos"))
    images = [Image.open(COFFEE), Image.open(ASTRONAUT).resize((600, 400)), Image.open(COFFEE).rotate(180)]
    for image, together in zip(images, encode_images(detector, *images), strict=True):
        np.testing.assert_allclose(
            np.hstack(together), np.hstack(encode_images(detector, image)[0]), atol=1e-5
        )


def test_padding_does_not_scale_the_boxes(detector_directory, tmp_path):
    shutil.copytree(detector_directory / "yolos", tmp_path, dirs_exist_ok=True)
    size = {"size": {"max_height": 64, "max_width": 64}, "pad_size": {"height": 64, "width": 64}}
    (processor := transformers.YolosImageProcessor(**size)).save_pretrained(tmp_path)
    model, image = load_pretrained(str(tmp_path)), Image.open(COFFEE).resize((64, 48))
    with torch.no_grad():
        outputs = model.network(**processor(image, return_tensors="pt"))
    (reference,) = processor.post_process_object_detection(outputs, 0, [(64, 64)])
    expected = reference["boxes"].numpy().clip(0, [64, 48] * 2)
    np.testing.assert_allclose(encode_images(model, image)[0][0] * ([64, 48] * 2), expected, atol=1e-3)


def test_owl_vit_directory_equals_its_hub_name(cli, owl_vit_directory):
    assert (
        cli("detect", COFFEE, "--detector", owl_vit_directory).out
        == cli("detect", COFFEE, "--detector", OWL_VIT).out
    )


@pytest.mark.parametrize("kind", ["owlv2", "yolos", "conditional"])
def test_boxes_stay_inside_images_of_any_shape(detector_directory, kind):
    model = load_model(detector=str(detector_directory / kind), objects="cup", device="cpu")
    for size in [(1, 1), (3000, 2), (40, 900)]:
        graph = model(Image.new("RGB", size, "grey"), min_score=0)
        assert graph.objects
        assert all(node.box[2] <= size[0] and node.box[3] <= size[1] for node in graph.objects)


def test_closed_set_detector_keeps_its_classes_and_reports_the_others(cli, detector_directory):
    command = "detect", COFFEE, "--detector", detector_directory / "yolos", "--min-score", 0
    assert {node["label"] for node in parse_objects(cli(*command))} == {"cup", "couch"}
    result = cli(*command, "--objects", "CUP,sofa")
    assert {node["label"] for node in parse_objects(result)} == {"cup"}
    assert "has no class 'sofa' (nearest: 'couch')" in result.err
    assert "has no class 'sofa'" in cli(*command, "--objects", "sofa", status=1).err


def test_invalid_detectors_are_refused_in_one_line(cli, detector_directory, tmp_path):
    for name in ("pickled", "cut", "custom", "unprepared"):
        shutil.copytree(detector_directory / "yolos", tmp_path / name)
    shutil.copytree(
        detector_directory / "owlv2", tmp_path / "wordless", ignore=shutil.ignore_patterns("tokenizer*")
    )
    (tmp_path / "pickled/model.safetensors").rename(tmp_path / "pickled/pytorch_model.bin")
    (tmp_path / "cut/model.safetensors").write_bytes(
        (detector_directory / "yolos/model.safetensors").read_bytes()[:999]
    )
    (tmp_path / "custom/config.json").write_text(
        '{"model_type": "own", "auto_map": {"AutoConfig": "own.Own"}}'
    )
    (tmp_path / "custom/own.py").write_text("raise SystemExit(9)")
    (tmp_path / "unprepared/preprocessor_config.json").unlink()
    for detector, cause in {
        tmp_path / "pickled": "pickles are never read",
        tmp_path / "cut": "cannot be loaded",
        tmp_path / "custom": "give a DETR-like detector",
        tmp_path / "unprepared": "has no preprocessor_config.json",
        tmp_path / "wordless": "has no tokenizer",
        tmp_path / "absent": "neither a directory nor a hub name",
        tmp_path: "has no config.json",
        detector_directory / "headless": "has no weights for",
        detector_directory / "classifier": "give a DETR-like detector",
        "faster-rcnn": "has no Faster R-CNN",
    }.items():
        (line,) = cli("detect", COFFEE, "--detector", detector, status=1).err.splitlines()
        assert cause in line


def test_training_validates_its_detector_first_and_copies_it(cli, detector_directory, tmp_path, monkeypatch):
    dataset = write_dataset(tmp_path / "two.jsonl")
    command = "train", dataset, "-o", tmp_path / "model", "--set", "min_steps=0", "--set"
    assert "neither a directory nor a hub name" in cli(*command, "detector=detr", status=1).err
    assert not (tmp_path / "model").exists()
    monkeypatch.chdir(detector_directory)
    cli(*command, "detector=yolos")
    monkeypatch.chdir(tmp_path)
    moved = shutil.move("model", "moved")
    assert str(detector_directory) not in (tmp_path / "moved" / "config.json").read_text()
    for directory in (moved, f"{moved}/last"):
        detected = parse_objects(cli("detect", COFFEE, "--model", directory, "--min-score", 0))
        assert {node["label"] for node in detected} == {"cup", "couch"}
